//! `ci-orch generate`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::json;

use super::output::{print, print_json};
use crate::config::matrix::Matrix;
use crate::model::exit;

/// Print shell completions, the man page or the matrix's JSON Schema
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ci-orch generate completions bash")]
pub struct Args {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// Completions for a shell
    #[command(
        after_help = "Example:\n  ci-orch generate completions bash > ~/.local/share/bash-completion/completions/ci-orch"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// The man page
    #[command(after_help = "Example:\n  ci-orch generate man --out ~/.local/share/man/man1")]
    Man {
        /// Write a page for each command into this folder
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// A JSON Schema of matrix.yaml, for editors
    #[command(after_help = "Example:\n  ci-orch generate schema > matrix.schema.json")]
    Schema {
        /// That of the pin file, dependencies.json, instead
        #[arg(long)]
        pins: bool,
    },
}

pub fn run(args: Args, mut cli: clap::Command) -> Result<u8> {
    let mut text = Vec::new();
    match args.what {
        What::Completions { shell } => clap_complete::generate(shell, &mut cli, "ci-orch", &mut text),
        What::Man { out: None } => clap_mangen::Man::new(cli).render(&mut text)?,
        What::Man { out: Some(folder) } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(cli, &folder))
            .with_context(|| format!("cannot write {}", folder.display()))?,
        What::Schema { pins: false } => print_json(&schema())?,
        What::Schema { pins: true } => print_json(&crate::config::pins::schema())?,
    }
    // clap_complete 4.6 spells a hyphenated name in two ways for bash, and then completes no subcommand.
    print(&String::from_utf8_lossy(&text).replace("ci__subcmd__orch", "ci__orch"));
    Ok(exit::OK)
}

/// In draft 7, which editors know best.
fn schema() -> Schema {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(take_any_scalar_as_text));
    let mut schema = settings.into_generator().into_root_schema_for::<Matrix>();
    schema.insert("title".into(), "ci-orch matrix".into());
    schema.insert("patternProperties".into(), json!({"^(x-|\\.)": {"description": "Holds YAML anchors."}}));
    if let Some(version) = schema.pointer_mut("/properties/version") {
        version["const"] = 1.into();
    }
    schema
}

/// Where the matrix wants text, an unquoted `1024` or `true` is that text.
fn take_any_scalar_as_text(schema: &mut Schema) {
    let text = json!("string");
    let Some(given) = schema.get("type").map(|it| it.as_array().cloned().unwrap_or_else(|| vec![it.clone()]))
    else {
        return;
    };
    if given.contains(&text) && schema.get("enum").is_none() && schema.get("const").is_none() {
        let more = [json!("number"), json!("boolean")].into_iter().filter(|it| !given.contains(it));
        schema.insert("type".into(), given.iter().cloned().chain(more).collect());
    }
}
