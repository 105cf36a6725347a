//! Secrets are masked in all that is written, and masking changes no verdict.

use super::*;

/// `secret` is in nothing that the run printed, reported or stored.
#[track_caller]
fn assert_masked(project: &Project, ran: &Ran, secret: &str) {
    let leaks = [files_with(&ran.out, secret), files_with(&project.beside("state"), secret)].concat();
    assert_eq!(leaks, [] as [PathBuf; 0], "these hold {secret}");
    assert!(!ran.text().contains(secret), "{}", ran.text());
}

#[test]
fn an_installation_token_is_masked_whole() {
    let project = Project::new(&matrix("", "tests: {t: 'cat ../login; false'}"));
    let parts = ["Head", "Body", "Tail"].map(|part| part.repeat(10));
    project.write("../login", format!("as ghs_4711_{}.{}.x-y_{} today\n", parts[0], parts[1], parts[2]));
    let ran = project.run(&[]).exits(1);
    assert_eq!(ran.file_at(&ran.test("t")["log"]), "as *** today\n");
    for part in parts {
        assert_masked(&project, &ran, &part);
    }
}

#[test]
fn a_password_is_masked_under_a_joined_name_and_in_any_url_of_a_list() {
    let project = Project::new(&matrix("", "tests: {t: 'echo $PGPASSWORD $MIRRORS; false'}"))
        .with_env("PGPASSWORD", "first-sesame")
        .with_env("MIRRORS", "https://one.invalid/ https://ci:second-sesame@two.invalid/");
    let ran = project.run(&[]).exits(1);
    assert_eq!(ran.file_at(&ran.test("t")["log"]), "*** https://one.invalid/ https://ci:***@two.invalid/\n");
    assert_masked(&project, &ran, "-sesame");
}

#[test]
fn quoting_a_command_does_not_uncover_its_password() {
    let tests = "{listed: [./app, own, '${env.DB_PASSWORD}'], shell: './app own ${env.DB_PASSWORD}'}";
    let project = acme("", &format!("tests: {tests}")).with_env("DB_PASSWORD", "don't-say-sesame");
    let ran = project.run(&[]).exits(1);
    let (crash, out) = (&ran.test("listed")["crash"], ran.out.to_str().unwrap());
    project.ci(&["bundle", text(&crash["signature"]), "--from", out, "-o", "../bundle.tar"]).exits(0);
    assert_masked(&project, &ran, "say-sesame");
    assert_eq!(files_with(&project.beside("bundle.tar"), "say-sesame"), [] as [PathBuf; 0]);
}

#[test]
fn a_secret_that_is_also_the_drivers_folder_changes_no_verdict() {
    let project = acme("library_path: [acme-toolkit],", "tests: {t: './app fill | cat'}");
    project.write("matrix.yaml", project.read("matrix.yaml").replace("libacme.so", "'**/acme-toolkit/*'"));
    std::fs::create_dir(project.path("acme-toolkit")).unwrap();
    std::fs::rename(project.path("libacme.so"), project.path("acme-toolkit/libacme.so")).unwrap();
    let verdict = |ran: Ran| {
        let crash = &ran.test("t")["crash"];
        (ran.code, outcomes(&ran), text(&crash["site"]).to_owned(), crash["signature"].clone())
    };
    let plain = verdict(project.run(&[]).exits(1));
    assert_eq!(plain.2, "backend");
    assert_eq!(verdict(project.with_env("CACHE_KEY", "acme-toolkit").run(&[])), plain);
}

#[test]
fn a_secret_is_masked_where_a_colour_splits_it_and_where_a_probe_names_it() {
    let probe = "probe: 'echo driver: 1.0 $LICENCE_KEY',";
    let project =
        Project::new(&matrix(probe, "tests: {t: 'echo $LICENCE_KEY | grep --color=always Two; exit 1'}"));
    let project = project.with_env("LICENCE_KEY", "OneTwoThreeFour");
    assert_masked(&project, &project.run(&[]).exits(1), "OneTwoThreeFour");
}
