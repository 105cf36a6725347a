//! Vulkan: the host's lavapipe, GPUs made of it, and the example.

use std::fs;
use std::process::Command;

use super::drivers::{self, SELFTEST, inject, uuid};
use super::{assert_has, each, numbered_tests, quarantined};
use crate::support::{Project, must, repo, skip};

const LAVAPIPE: &str = "kind: vulkan, icd: libvulkan_lvp.so";

fn with_backends(backends: &str, rest: &str) -> Project {
    let project = Project::new(&format!("version: 1\nbackends:\n{backends}{rest}"));
    project.cc("vktest.c", "vktest", &["-lvulkan"]);
    project
}

/// The backend `vk` on the driver of `drivers/vulkan.c`, beside the CUDA backend `gpu` on the same devices, which count from 1.
fn gpus(keys: &str, suites: &str, devices: u8) -> Project {
    let project =
        drivers::cuda(&format!("  vk: {{kind: vulkan, library_path: [lib], {keys}}}\n{suites}"), devices + 1);
    // Its UUID is all zeros, which counts as none.
    inject(&project, 0, "gone");
    project.cc("drivers/vulkan.c", "libtest_icd.so", &["-shared", "-fPIC"]).cc(
        "vktest.c",
        "vktest",
        &["-lvulkan"],
    );
    project
}

const GPUS: &str = "icd: ./libtest_icd.so";

#[test]
fn the_self_tests_pass_on_lavapipe_and_the_validation_layer_has_nothing_to_say() {
    let project = with_backends(&format!("  b: {{{LAVAPIPE}}}\n"), SELFTEST);
    let ran = project.run(&[]).exits(0);
    assert_eq!(each(&ran, "outcome"), ["pass"; 4]);
    assert_has(&ran.backend("b")["driver"], "Mesa ");

    let project = project
        .with_env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        .with_env("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT");
    let exec = |command: &[&str]| project.ci(&[&["exec", "--backend", "b", "--"], command].concat()).exits(0);
    exec(&["./vktest", "invalid"]).says("Validation Error");
    for name in ["memory", "vector-add", "local-memory", "atomics"] {
        let ran = exec(&[crate::support::BIN, "--backend-child", "vulkan", name]).says("results are right");
        assert!(!ran.text().contains("Validation"), "{}", ran.text());
    }
}

#[test]
fn one_driver_shows_whatever_the_caller_has_chosen() {
    let suites = "suites:\n  s: {kind: commands, tests: {t: [./test]}}\n";
    let project = with_backends(&format!("  b: {{{LAVAPIPE}}}\n"), suites);
    project.cc("drivers/vulkan.c", "libother.so", &["-shared", "-fPIC"]);
    project.write("other.json", MANIFEST.replace("LIBRARY", "./libother.so")).script(
        "test",
        r#"set -ex
        [ "$(./vktest list | cut -d' ' -f1)" = llvmpipe ]
        [ "$(env -u VK_DRIVER_FILES ./vktest list | cut -d' ' -f1)" = llvmpipe ]
        [ "$XDG_RUNTIME_DIR" = "$TMPDIR" ] && [ "$WAYLAND_DISPLAY" = /run/nowhere/wayland-0 ]
        [ -n "$MESA_SHADER_CACHE_DIR" ] && [ "$MESA_SHADER_CACHE_DIR" != /mine ]"#,
    );
    let other = project.path("other.json");
    let project = project
        .with_env("VK_DRIVER_FILES", &other)
        .with_env("VK_ICD_FILENAMES", &other)
        .with_env("VK_ADD_DRIVER_FILES", &other)
        .with_env("VK_LOADER_DRIVERS_SELECT", "other*")
        .with_env("MESA_VK_DEVICE_SELECT", "list")
        .with_env("MESA_SHADER_CACHE_DIR", "/mine")
        .with_env("XDG_RUNTIME_DIR", "/run/nowhere")
        .with_env("WAYLAND_DISPLAY", "wayland-0");
    project.run(&[]).exits(0);
}

const MANIFEST: &str =
    r#"{"file_format_version": "1.0.0", "ICD": {"library_path": "LIBRARY", "api_version": "1.3.0"}}"#;

#[test]
fn a_mistake_in_the_set_up_is_named_and_only_an_absent_driver_is_excused() {
    let rows = [
        ("absent", "icd: /usr/share/no_icd.json", "is not installed"),
        ("other", "icd: libz.so.1", "libz.so.1 is no Vulkan driver"),
        ("cut", "icd: ./cut.json", "cut.json: it is not valid JSON"),
        ("lacking", "icd: ./liblacking.so", "libgone.so.12"),
        ("several", "env: {VK_DRIVER_FILES: '${env.BOTH}'}", "several Vulkan drivers"),
    ];
    let row = |(name, keys, _): &(_, _, _)| format!("  {name}: {{kind: vulkan, optional: true, {keys}}}\n");
    let project = with_backends(&rows.iter().map(row).collect::<String>(), SELFTEST);
    project.write("cut.json", &MANIFEST[..40]);
    project.cc("drivers/icd.c", "libgone.so", &["-shared", "-fPIC", "-Wl,-soname,libgone.so.12"]);
    project.cc(
        "drivers/vulkan.c",
        "liblacking.so",
        &["-shared", "-fPIC", "-Wl,--no-as-needed", "libgone.so"],
    );
    project.cc("drivers/vulkan.c", "libother.so", &["-shared", "-fPIC"]);
    project.write("both/a.json", MANIFEST.replace("LIBRARY", "../libother.so"));
    project.write("both/b.json", MANIFEST.replace("LIBRARY", "libvulkan_lvp.so"));
    let both = project.path("both");
    let project = project.with_env("BOTH", both);

    let ran = project.run(&[]).exits(4);
    for (name, _, words) in rows {
        let backend = ran.backend(name);
        assert_has(&backend["reason"], words);
        assert_eq!(
            (&backend["status"], &backend["excused"]),
            (&"unavailable".into(), &(name == "absent").into())
        );
    }
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_test_sees_only_the_device_that_it_holds_under_any_version_of_vulkan() {
    for (vendor, id) in [("10de", uuid(2)), ("1002", "0000:03:00.0".to_owned())] {
        let project = gpus(GPUS, &numbered_tests(6), 3).with_env("DRIVER_VENDOR", vendor);
        project.script(
            "test",
            "echo $CI_ORCH_DEVICE $(./vktest list) $(./vktest list-1.0) $(./vktest groups) >>seen",
        );
        let ran = project.run(&["--backend", "vk", "-j3"]).exits(0);
        let backend = ran.backend("vk");
        let ids: Vec<_> =
            backend["devices"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap()).collect();
        assert_eq!((ids.len(), ids[1]), (3, &*id));
        let expected = |(number, id)| format!("{id}{}", format!(" Test GPU {number}").repeat(3));
        let expected: Vec<_> = (1..).zip(&ids).map(expected).collect();
        let seen = project.read("seen");
        assert_eq!(seen.lines().filter(|line| expected.iter().any(|it| it == line)).count(), 6, "{seen}");

        let alone = project.ci(&["exec", "--backend", "vk", "--device", &id, "--", "./vktest", "list"]);
        assert_eq!(alone.exits(0).stdout, "Test GPU 2\n");
    }
}

#[test]
fn devices_that_cannot_be_hidden_are_a_mistake_in_the_set_up() {
    let project = gpus("", SELFTEST, 2);
    project.write("a.json", MANIFEST.replace("LIBRARY", "./libtest_icd.so"));
    let manifest = project.path("a.json");
    let project = project.with_env("VK_DRIVER_FILES", manifest);
    project.run(&["--backend", "vk"]).exits(4).says("would see 2 devices; name their driver in `icd`");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_schedulers_mask_holds_though_vulkan_ignores_it() {
    let project = gpus(GPUS, &numbered_tests(2), 3).with_env("CUDA_VISIBLE_DEVICES", "2");
    project.script("test", "[ \"$(./vktest list)\" = 'Test GPU 2' ]");
    let devices = project.run(&["--backend", "vk"]).exits(0).backend("vk")["devices"].clone();
    assert_eq!((devices.as_array().unwrap().len(), &devices[0]["id"]), (1, &uuid(2).into()));
    project.with_env("CUDA_VISIBLE_DEVICES", "").run(&["--backend", "vk"]).exits(4).says("lies within");
}

#[test]
fn a_vulkan_and_a_cuda_backend_take_turns_on_one_gpu() {
    let project = gpus(GPUS, &numbered_tests(3), 1);
    project.script("test", "mkdir held && sleep 0.1 && rmdir held");
    assert_eq!(each(&project.run(&["-j4"]).exits(0), "outcome"), ["pass"; 6]);
}

#[test]
fn a_lost_device_is_probed_and_set_aside() {
    let project = gpus(GPUS, &numbered_tests(6), 2);
    project.script(
        "test",
        &format!(
            "[ $CI_ORCH_DEVICE = {} ] || exec sleep 0.2\necho lost >$DRIVER_FAULTS/1\necho vk::Queue::submit: ErrorDeviceLost; exit 1",
            uuid(1)
        ),
    );
    let ran = project.run(&["--backend", "vk", "-j2"]);
    assert_has(&ran.backend("vk")["health"], "ErrorDeviceLost");
    let entries = quarantined(&project);
    assert_eq!((entries.len(), &entries[0]["device"]), (1, &uuid(1).into()), "{}", ran.text());
    assert_has(&entries[0], "VK_ERROR_DEVICE_LOST");

    // Its neighbour must not stand in for a device that is gone.
    inject(&project, 1, "gone");
    let gone = project.ci(&["exec", "--backend", "vk", "--device", &uuid(1), "--", "./vktest", "list"]);
    assert_eq!(gone.stdout, "");
}

#[test]
fn a_bad_handle_that_crashes_in_the_loader_is_not_the_backends_fault() {
    let project = with_backends(&format!("  b: {{{LAVAPIPE}}}\n"), &numbered_tests(3));
    project.script("test", "exec ./vktest bad-handle");
    let ran = project.run(&[]).exits(1);
    assert_eq!(ran.test("t1")["crash"]["module"], "libvulkan.so");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn init_and_doctor_find_the_hosts_drivers() {
    let project = Project::empty();
    project.ci(&["doctor"]).exits(0).says("Vulkan, libvulkan_lvp.so");
    project.ci(&["init"]).exits(0).says("found backend lavapipe");
    project.run(&["--backend", "lavapipe", "--filter", "vector-add"]).exits(0).says("1 passed");
}

#[test]
fn the_example_catches_the_crash_of_the_older_lavapipe() {
    if !must(Command::new("apt-cache").args(["policy", "mesa-vulkan-drivers"])).contains(" 22.3.6-") {
        return skip("the example pins Debian 12's lavapipe");
    }
    let project = Project::empty().with_runtime_cache();
    for name in ["matrix.yaml", "dependencies.json", "Makefile", "descriptors.c"] {
        project.write(name, fs::read(repo("examples/vulkan").join(name)).unwrap());
    }
    let ran = project.run(&[]).exits(3).says("backend, proven. It crashes on lavapipe-22");
    assert_has(&ran.backend("lavapipe-26")["driver"], "Mesa 26.2.3");
    let (passed, failed): (Vec<_>, Vec<_>) =
        ran.tests().into_iter().partition(|test| test["outcome"] == "pass");
    let [crashed] = &failed[..] else { panic!("{}", ran.text()) };
    assert_eq!((passed.len(), &crashed["backend"]), (11, &"lavapipe-22".into()));
    let crash = &crashed["crash"];
    assert_eq!(
        [&crashed["name"], &crash["signal"], &crash["module"]],
        ["unused-sampler", "SIGSEGV", "libvulkan_lvp.so"]
    );
    assert!(crash["signature"].is_string());
    let backtrace = ran.file_at(&crash["backtrace"]);
    let is_pinned_driver = |line: &str| line.contains("/prefixes/") && line.contains("libvulkan_lvp.so");
    assert!(backtrace.lines().any(is_pinned_driver), "{backtrace}");
}
