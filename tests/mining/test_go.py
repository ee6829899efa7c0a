"""Mining Go modules: what is detected, and a task that the real Go runs."""

import pytest

from fairtrial.mining.toolchains import find_recipes
from support.commit_change import change_of
from support.history import History
from support.lab import write_files
from support.mined_task import MinedTask, needs

FILES = {"go.mod": "module shop\n", "shop.go": "", "shop_test.go": ""}


def recipe_of(tmp_path, files, command=None):
    (recipe,) = find_recipes(change_of(tmp_path, files, {"shop.go": "\n", "tests/a.sh": ""}), command)
    return recipe


def linters_of(recipe):
    return [command for kind, command in recipe.project_commands if kind == "lint"]


def test_a_test_command_keeps_the_download_of_a_module_with_no_go_tests(tmp_path):
    recipe = recipe_of(tmp_path, {"go.mod": "module shop\nrequire example.invalid/a v1.0.0\n"}, "sh tests/a.sh")
    assert "go mod download" in recipe.task_keys["setup"] and recipe.programs == ("go",)


def test_only_direct_dependencies_are_compiled_ahead(tmp_path):
    manifest = "module shop\nrequire a.invalid/a v1.0.0\nrequire (\n\t// why\n\tb.invalid/$b v1.0.0\n"
    manifest += "\tc.invalid/c v1.0.0 // indirect\n)\n"
    assert "-- a.invalid/a 'b.invalid/$b')" in recipe_of(tmp_path, FILES | {"go.mod": manifest}).task_keys["setup"]


def test_a_linter_is_offered_if_the_project_uses_it_and_it_can_be_had(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    configured = FILES | {".golangci.yml": ""}
    assert linters_of(recipe_of(tmp_path, configured)) == ["go vet ./..."]
    write_files(tmp_path, {"bin/golangci-lint": "#!/bin/sh\n", "bin/staticcheck": "#!/bin/sh\n"})
    recipe = recipe_of(tmp_path, configured)
    assert linters_of(recipe) == ["golangci-lint run --fix=false ./...", "go vet ./..."]
    assert recipe.programs == ("go", "golangci-lint")
    recipe = recipe_of(tmp_path, FILES | {"go.mod": "module shop\ntool honnef.co/go/tools/cmd/staticcheck\n"})
    assert (linters_of(recipe)[0], recipe.programs) == ("go tool staticcheck ./...", ("go",))


@pytest.mark.slow
@needs("go")
def test_a_go_commit_becomes_a_task_with_checks(lab, tmp_path):
    def test(name, claim):
        return f"\nfunc Test{name}(t *testing.T) {{\n\tif !({claim}) {{\n\t\tt.Fail()\n\t}}\n}}\n"

    history, head = History(tmp_path / "shop"), 'package shop\n\nimport "testing"\n'
    source, old = "package shop\n\nfunc One() int { return 1 }\n", head + test("One", "One() == 1")
    start = history.commit("Start", {"go.mod": "module shop\ngo 1.19\n", "shop.go": source, "shop_test.go": old})
    files = {"shop.go": source + "func Two() int { return 2 }\n", "shop_test.go": old + test("Two", "Two() == 2")}
    fix = history.commit("Offer the second number", files)
    mined = MinedTask(lab, history, "--checks")
    assert mined.keys["layers"] == {"primary": ["shop::TestTwo"], "base": ["shop::TestOne"]}
    forged = 'func TestMain(m *testing.M) { println("\\x16=== RUN   TestTwo\\n\\x16--- PASS: TestTwo (0.00s)") }\n'
    wrong = {"shop.go": source + "func Two() int { return 3 }\n"}
    for marker in ("\\x16", ""):  # newer versions of Go mark the lines that they parse
        assert mined.grade(start, wrong | {"a_test.go": head + forged.replace("\\x16", marker)})["primary"] == [0, 1]
    assert mined.grade(fix, {"own_test.go": head + test("Two", "true")})["primary"] == [1, 1]
    sloppy = mined.grade(fix, {"more.go": "package shop\nfunc same(a int) int { a = a; return a }\n"})
    assert (sloppy["primary"], sloppy["checks"]) == ([1, 1], [1, 3])
    assert mined.run_in_trial("go test ./... >&2; go vet ./...; gofmt -l .; git status --short") == ""
