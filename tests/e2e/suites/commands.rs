use super::*;

#[test]
fn commands_are_named_or_found_by_a_glob() {
    let project = acme(
        "{kind: commands, path: 'bin/**/*_test', args: ['a b'], tests: {line: test 'a b' =, skips: [sh, -c, exit 77]}}",
    );
    project.script("bin/one_test", r#"test "$1" = "a b""#).script("bin/sub dir/two_test", "exit 1");
    project.script("bin/helper", "exit 1").write("bin/data_test", "not a program");
    assert_outcomes(
        &project.run(&[]).exits(1),
        &[("line", "pass"), ("skips", "skip"), ("one_test", "pass"), ("sub dir/two_test", "fail")],
    );
    set_suite(&project, "{kind: commands, path: 'build/*'}");
    project.run(&[]).exits(4).says("no executable file matches build/*");
}
