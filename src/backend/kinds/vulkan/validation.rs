//! Khronos's validation layer, which checks a test's calls on their way to the real driver.

use std::path::PathBuf;

use super::manifest::DATA_FOLDERS;
use crate::backend::checker::{Checker, CheckerHost};
use crate::backend::fault_tools::{LONGEST_FINDING, groups};
use crate::model::case::{Env, Wrapper};
use crate::model::investigation::{Flag, FlagEffect};

const LAYER: &str = "VK_LAYER_KHRONOS_validation";

pub const CHECKER: Checker = Checker {
    name: "the validation layer",
    fix: "Debian's package is `vulkan-validationlayers`",
    replaces_driver: false,
    wrapper,
    read,
    has_checked: |text| text.contains("Khronos Validation Layer Active"),
};

fn is_installed(env: &Env) -> bool {
    let list = |name: &str, default: &str| {
        let list = env.get(name).filter(|list| !list.is_empty()).map_or(default, String::as_str);
        std::env::split_paths(list).collect::<Vec<_>>()
    };
    let data = list(DATA_FOLDERS.0, DATA_FOLDERS.1).into_iter().chain([PathBuf::from("/etc")]);
    let named = list("VK_LAYER_PATH", "").into_iter().chain(list("VK_ADD_LAYER_PATH", ""));
    let mut folders = data.map(|top| top.join("vulkan/explicit_layer.d")).chain(named);
    folders.any(|folder| folder.join("VkLayer_khronos_validation.json").is_file())
}

fn wrapper(host: &CheckerHost<'_>) -> Option<Wrapper> {
    let file = Some(host.log.with_file_name("vk_layer_settings.txt")).filter(|_| is_installed(host.env))?;
    let settings = [
        "debug_action = VK_DBG_LAYER_ACTION_LOG_MSG".to_owned(),
        // Among the `info` messages is the one which says that the layer was loaded.
        "report_flags = error,info".to_owned(),
        format!("log_filename = {}", host.log.display()),
    ];
    std::fs::write(&file, settings.map(|line| format!("khronos_validation.{line}\n")).concat()).ok()?;
    let others = host.env.get("VK_INSTANCE_LAYERS").map(|others| format!(":{others}")).unwrap_or_default();
    let env = [
        ("VK_INSTANCE_LAYERS", format!("{LAYER}{others}")),
        ("VK_LAYER_SETTINGS_PATH", file.display().to_string()),
    ];
    Some(Wrapper { prefix: Vec::new(), env: Env::from(env.map(|(name, value)| (name.to_owned(), value))) })
}

fn read(text: &str) -> Option<Flag> {
    let [rule, message] = groups(r"Validation Error: \[ (\S+) \].*?MessageID = 0x\w+(?: \| |\s+)(.*)", text)?;
    let message = message.split(" The Vulkan spec states").next().unwrap_or(message).trim_end_matches('.');
    let what =
        format!("{message} ({rule})").chars().filter(|c| !c.is_control()).take(LONGEST_FINDING).collect();
    Some(Flag { what, effect: FlagEffect::Anything })
}
