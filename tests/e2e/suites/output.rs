//! Where a test prints, and what is kept of that when it dies.

use super::*;

#[test]
fn a_test_has_a_terminal_only_where_its_suite_asks() {
    let tests = "tests: {out: 'test -t 1', err: 'test -t 2'}";
    let project =
        acme(&format!("{{kind: commands, terminal: true, {tests}}}\n  t: {{kind: commands, {tests}}}"));
    for test in project.run(&["-j1"]).exits(1).tests() {
        assert_eq!(test["outcome"] == "pass", test["suite"] == "s", "{test}");
    }
}

#[test]
fn what_a_test_had_not_flushed_is_kept_however_it_dies() {
    let source = r#"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
    printf("last %s\n", "words");
    if (words[1][0] == 'a') abort();
    if (words[1][0] == 'h') pause();
    if (words[1][0] == 'k') raise(SIGKILL);
    _exit(3);
}
"#;
    let python = "[python3, -c, 'import os; print(\"last\", \"words\"); os.abort()']";
    let project = acme(&format!(
        "{{kind: commands, timeout: 3s, tests: {{abort: [./t, a], hang: [./t, h], kill: [./t, k], exit: [./t, e], \
         child: './t a; exit 1', static: [./static, a], python: {python}}}}}"
    ));
    project.write("t.c", source);
    for flags in [&["-o", "t"][..], &["-static", "-o", "static"]] {
        must(Command::new("cc").current_dir(&project.dir).arg("t.c").args(flags));
    }
    let ran = project.run(&[]).exits(1);
    for name in outcomes(&ran).keys() {
        assert_eq!(log(&ran, name).matches("last words").count(), 1, "{name}: {}", log(&ran, name));
    }
}
