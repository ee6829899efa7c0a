"""A task runs in its own image."""

from support.lab import FAIL, SOLVE, scores


def only_if(check):
    return f"if {check}; then {SOLVE}; else {FAIL}; fi"


def test_a_dockerfile_gives_its_files_variables_and_path_but_not_its_entrypoint(lab, podman):
    lab.quick_task(dockerfile="environment/Dockerfile").write(
        {
            "tasks/first/environment/Dockerfile": f"""
                FROM {podman}
                COPY greet /opt/tools/greet
                RUN echo built > /built
                ENV PATH=/opt/tools:$PATH WORD="two words"
                ENTRYPOINT ["false"]
            """,
            "tasks/first/environment/greet": '#!/bin/sh\necho "$WORD"\n',
        }
    )
    check = 'test "$(greet) $(cat /built)" = "two words built" && ! command -v python3'
    lab.experiment({"plain": FAIL, "looks": only_if(check)})
    result = lab.run()
    assert (scores(result, "plain"), scores(result, "looks")) == ([0, 0], [1, 1])
