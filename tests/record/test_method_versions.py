from support.lab import FAIL, SOLVE


def test_a_supplied_methods_version_is_frozen_and_a_change_halts_the_run(lab, tmp_path):
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/rules.txt").write_text("one")
    lab.write({"methods/kit/method.toml": 'summary = "A kit"\nhomepage = "its page"\ninstallation = "KIT_DIR"\n'})
    lab.experiment({"plain": FAIL, "kit": {"command": SOLVE, "method": "kit"}})
    assert "KIT_DIR" in lab.cli("freeze", code=2).stderr
    env = {"KIT_DIR": str(tmp_path / "kit")}
    lab.run("--trials", 1, env=env, code=3)
    assert "method kit" in lab.ledger("freeze")[0]["registration"]["versions"]
    (tmp_path / "kit/rules.txt").write_text("two")
    assert "Put that version back" in lab.cli("run", env=env, code=1).stderr
    (tmp_path / "kit/rules.txt").write_text("one")
    assert lab.run(env=env)["complete"]
    assert lab.json("verify")["problems"] == []


def test_a_record_with_a_bundled_method_verifies(lab):
    lab.write({"tools/verity": "#!/bin/sh\n"}).experiment(
        {"plain": FAIL, "tool": {"command": SOLVE, "method": "verity"}}
    )
    lab.cli("freeze", env={"VERITY_DIR": str(lab.root / "tools")})
    assert lab.json("verify")["problems"] == []
