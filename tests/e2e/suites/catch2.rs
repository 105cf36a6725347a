use super::*;

#[test]
fn every_kind_of_case_agrees_with_catch2() {
    let project = acme("{kind: catch2, path: unit, timeout: 5s}");
    let prefix = tools("conda").display().to_string();
    let flags =
        [format!("-I{prefix}/include"), format!("-L{prefix}/lib"), format!("-Wl,-rpath,{prefix}/lib")];
    cxx(
        &project,
        "catch2.cpp",
        Path::new("unit"),
        &[&flags[..], &["-lCatch2Main".into(), "-lCatch2".into()]].concat(),
    );
    let ran = project.run(&[]).exits(1);
    let same_alone = [
        ("passes", "pass"),
        ("asserts nothing", "pass"),
        ("fails", "fail"),
        ("may fail", "xfail"),
        ("may fail and passes", "pass"),
        ("should fail", "xfail"),
        ("should fail and passes", "xpass"),
        ("should fail and crashes", "crash"),
        ("crashes", "crash"),
    ];
    let others = [
        ("skips", "skip"),
        ("exits early", "fail"),
        ("hangs", "timeout"),
        (r#"odd, with \ and [this] <&> "é""#, "pass"),
        ("~odd", "pass"),
        ("-odd", "pass"),
        ("exclude:odd", "pass"),
        ("odd\\", "pass"),
        ("fail*", "pass"),
        ("*dden", "pass"),
        ("FAILS", "pass"),
        ("twin [one]", "pass"),
        ("twin [two]", "fail"),
        ("lies", "fail"),
    ];
    assert_outcomes(&ran, &[&same_alone[..], &others].concat());
    for (name, outcome) in same_alone {
        assert_eq!(
            alone(&project, &["./unit", name]).1 == Some(0),
            matches!(outcome, "pass" | "xfail"),
            "{name}"
        );
    }
    assert_stopped_in(&ran, "crashes", "acme_crash");
    assert_stopped_in(&ran, "hangs", "acme_hang");
    assert!(log(&ran, "crashes").contains("last words"));
    assert!(detail(&ran, "fails").contains("CHECK( 1 + 1 == 3 )"), "{}", detail(&ran, "fails"));

    set_suite(&project, "{kind: catch2, path: unit, args: ['[.]']}");
    assert_outcomes(&project.run(&[]), &[("hidden", "fail")]);
    set_suite(
        &project,
        "{kind: catch2, path: unit, args: ['twin,passes', --order, rand, -r, junit], baseline: known.csv}",
    );
    let ran = project.write("known.csv", "twin,Fail\n").run(&[]).exits(0);
    assert_outcomes(&ran, &[("passes", "pass"), ("twin [one]", "pass"), ("twin [two]", "xfail")]);
}
