//! `ci-orch triage`.

use std::collections::HashMap;
use std::fs::{self, File};

use serde_json::{Value, json};

use super::{acme, text};
use crate::support::{Project, Ran, outside_data};

#[test]
fn real_backtraces_are_named_and_grouped_as_labelled() {
    let Some(folder) = outside_data("backtraces") else { return };
    let index: Vec<Value> = serde_json::from_slice(&fs::read(folder.join("index.json")).unwrap()).unwrap();
    let project = Project::empty();
    let (mut by_bug, mut by_signature) = (HashMap::new(), HashMap::new());
    for sample in &index {
        let file = folder.join(text(&sample["file"]));
        let found = project.ci(&["triage", file.to_str().unwrap(), "--json"]).exits(0).json();
        if let Some(function) = sample["function"].as_str() {
            assert!(text(&found["function"]).ends_with(function), "{sample}\n{found}");
            assert_eq!(found["module"], sample["module"], "{sample}");
        }
        let (bug, signature) = (text(&sample["same_bug"]).to_owned(), text(&found["signature"]).to_owned());
        assert_eq!(bug == "null", signature == "null", "{sample}\n{found}");
        assert_eq!(*by_bug.entry(bug.clone()).or_insert(signature.clone()), signature, "{sample}");
        assert_eq!(*by_signature.entry(signature).or_insert(bug.clone()), bug, "{sample}");
    }
    assert!(by_bug.len() > 10);
}

#[test]
fn every_style_of_paste_is_named_and_told_apart() {
    let Some(folder) = outside_data("pasted") else { return };
    let index: Vec<Value> = serde_json::from_slice(&fs::read(folder.join("index.json")).unwrap()).unwrap();
    let project = Project::empty();
    let read = |file: &Value| {
        project.ci(&["triage", folder.join(text(file)).to_str().unwrap(), "--json"]).exits(0).json()
    };
    for sample in &index {
        let found = read(&sample["file"]);
        assert!(found["signature"].is_string() && found["module"] == sample["module"], "{sample}\n{found}");
        assert!(sample["function"].is_null() || found["function"] == sample["function"], "{sample}\n{found}");
        for (key, is_same) in [("same_as", true), ("differs_from", false)]
            .into_iter()
            .filter(|(key, _)| sample[key].is_string())
        {
            assert_eq!(read(&sample[key])["signature"] == found["signature"], is_same, "{sample}");
        }
    }
}

#[test]
fn a_runs_backtrace_gets_the_runs_signature() {
    let project = acme("tests: {a: [./app, copy], b: [./app, own]}", "");
    let ran = project.run(&[]).exits(1);
    for crash in ran.tests().iter().map(|test| &test["crash"]) {
        let file = File::open(ran.out.join(text(&crash["backtrace"]))).unwrap();
        let output = project.command(&["triage", "-", "--json"]).stdin(file).output().unwrap();
        let found = Ran::new(output, ran.out.clone()).exits(0).json();
        assert!(
            ["signature", "module", "function", "signal"].iter().all(|key| found[key] == crash[key]),
            "{found}"
        );
    }
}

#[test]
fn any_file_gets_an_answer_or_a_clear_refusal() {
    let project = Project::empty();
    let paste = "\u{feff}#0  0x00007f01 in fill () from /x/libacme.so.1\r\n";
    project.write("windows.txt", paste.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    project.ci(&["triage", "windows.txt"]).exits(0).says("libacme.so");
    project.write("noise", b"\xff\0Segmentation fault\n");
    let found = project.ci(&["triage", "noise", "--json"]).exits(0).json();
    assert_eq!(found, json!({"signature": null, "module": null, "function": null, "signal": null}));
    project.ci(&["triage", "absent.txt"]).exits(2).says("absent.txt");
    File::create(project.path("huge")).unwrap().set_len(1 << 30).unwrap();
    project.ci(&["triage", "huge"]).exits(2).says("32 MiB");
}
