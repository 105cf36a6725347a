//! The matrix as people write it, and the commands that only read it.

use crate::support::Project;

const TWO: &str = "version: 1
x-common: &common {kind: custom, env: {VERSION: 12.10}}
backends:
  cpu: {<<: *common}
  emu: {<<: *common, features: [fpga]}
suites:
  all:
    kind: commands
    tests:
      version: test $VERSION = 12.10
      slow: 'true'
      mode: test \"$MODE\" = ${backend.name}
    env: {MODE: cpu}
    overrides:
      emu: {env: {MODE: emu}, exclude: [slow]}
  pipes:
    kind: commands
    requires: [fpga]
    tests: {pipe: 'true'}
";

#[test]
fn each_backend_gets_its_own_selection_however_the_file_was_saved() {
    let windows = format!("\u{feff}{}", TWO.replace('\n', "  \r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [TWO.as_bytes(), windows.as_bytes(), &utf16] {
        let project = Project::empty();
        project.write("matrix.yaml", bytes);
        project.ci(&["check"]).exits(0).says("all, pipes");
        let ids = |tests: &[serde_json::Value]| -> Vec<String> {
            tests
                .iter()
                .map(|test| format!("{} {}", test["backend"], test["name"]).replace('"', ""))
                .collect()
        };
        let expected = ["cpu version", "cpu slow", "cpu mode", "emu version", "emu mode", "emu pipe"];
        assert_eq!(ids(&project.run(&[]).exits(0).tests()), expected);
        assert_eq!(ids(project.ci(&["list", "--json"]).exits(0).json().as_array().unwrap()), expected);
    }
}

#[test]
fn a_mistake_is_exit_2_with_its_place_and_the_nearest_name() {
    let project = Project::new(&TWO.replace("requires", "requirse"));
    for command in ["check", "list", "run", "doctor"] {
        project.ci(&[command]).exits(2).says("matrix.yaml:18").says("`requires`");
    }
    let project = Project::new(TWO);
    project.run(&["--backend", "emo"]).exits(2).says("`emu`");
    project.run(&["--suite", "pipe"]).exits(2).says("`pipes`");
    project.run(&["--filter", "("]).exits(2).says("--filter");
    project.run(&["--shard", "3/2"]).exits(2).says("K/N");
    project.write("matrix.yaml", TWO.replace("MODE: cpu", "MODE: '${env.NOT_SET_ANYWHERE}'"));
    project.run(&[]).exits(2).says("NOT_SET_ANYWHERE");
    Project::empty().ci(&["run"]).exits(2).says("ci-orch init");
}

#[test]
fn the_matrix_is_found_from_below_and_odd_paths_work() {
    let project = Project::empty();
    let folder = "it's \"my\" проект";
    let matrix = "version: 1
backends: {b: {kind: custom}}
suites: {'s s': {kind: commands, tests: {'测试 \"1\"': [./t.sh], shell: '${matrix.dir}/t.sh'}}}";
    project
        .write(&format!("{folder}/matrix.yaml"), matrix)
        .script(&format!("{folder}/t.sh"), "test -f matrix.yaml");
    project.write(&format!("{folder}/deep/er/file"), "");
    let mut command = project.command(&["run"]);
    command.current_dir(project.path(&format!("{folder}/deep/er"))).env_remove("CI_ORCH_STATE_DIR");
    crate::support::must(&mut command);
    assert_eq!(project.read(&format!("{folder}/.ci-orch/.gitignore")), "*\n");
}

#[test]
fn exec_shows_the_backend_and_no_token() {
    let matrix = "version: 1\nbackends: {b: {kind: custom, devices: [a, b], env: {D: 'dev-${device.id}'}}}";
    let project = Project::new(matrix).with_env("GITHUB_TOKEN", "not-for-tests");
    let script = "echo $D ${backend.name} [$GITHUB_TOKEN]; exit 9";
    let ran = project.ci(&["exec", "--backend", "b", "--device", "b", "--", "sh", "-c", script]).exits(9);
    assert_eq!(ran.stdout, "dev-b b []\n");
    project.ci(&["exec", "--backend", "b", "--", "no-such-program"]).exits(127);
}

#[test]
fn doctor_says_what_the_host_and_each_backend_can_do() {
    Project::empty().ci(&["doctor"]).exits(0).says("gdb").says("ci-orch init");
    let project = Project::new(
        "version: 1
backends:
  well: {kind: custom, probe: 'true'}
  absent: {kind: custom, probe: 'exit 77', optional: true}
  ill: {kind: custom, probe: 'exit 1'}",
    );
    let ran = project.ci(&["doctor"]).exits(0);
    for (word, backend) in [("ok", "well"), ("no", "absent"), ("BAD", "ill")] {
        assert!(ran.stdout.contains(&format!("{word}  {backend} ")), "{}", ran.stdout);
    }
}
