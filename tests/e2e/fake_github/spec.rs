//! Holds requests and the fake's answers to GitHub's OpenAPI description.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::api::{BY_ID, Repository};
use super::{REPO, Reply, Request, TOKEN};
use crate::support::{outside_data, repo};

const FILE: &str = "github-openapi-subset.json";

pub fn description() -> Option<&'static Value> {
    static SPEC: LazyLock<Option<Value>> = LazyLock::new(|| {
        Some(serde_json::from_slice(&std::fs::read(repo("../shared/data").join(FILE)).ok()?).unwrap())
    });
    SPEC.as_ref()
}

fn resolve<'s>(spec: &'s Value, node: &'s Value) -> &'s Value {
    node["$ref"].as_str().map_or(node, |pointer| resolve(spec, spec.pointer(&pointer[1..]).unwrap()))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Stricter than JSON Schema: a field that the description does not name is a mistake too.
fn validate(spec: &Value, schema: &Value, value: &Value, at: &str) -> Result<(), String> {
    let schema = resolve(spec, schema);
    if value.is_null() && schema["nullable"] == true {
        return Ok(());
    }
    if schema["allOf"].is_array() {
        return items(&schema["allOf"])
            .try_for_each(|part| validate(spec, part, &share_of(spec, schema, part, value), at));
    }
    let choices: Vec<_> = items(&schema["oneOf"]).chain(items(&schema["anyOf"])).collect();
    let of_type = match schema["type"].as_str() {
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => choices.iter().any(|choice| validate(spec, choice, value, at).is_ok()),
    };
    if !of_type || (schema["enum"].is_array() && !items(&schema["enum"]).any(|allowed| allowed == value)) {
        return Err(format!("{at} may not be {value}"));
    }
    if let Some(missing) = items(&schema["required"]).find(|name| value.get(name.as_str().unwrap()).is_none())
    {
        return Err(format!("{at} lacks {missing}"));
    }
    for (name, field) in value.as_object().filter(|_| choices.is_empty()).into_iter().flatten() {
        validate(spec, &schema["properties"][name], field, &format!("{at}.{name}"))?;
    }
    items(value).try_for_each(|item| validate(spec, &schema["items"], item, &format!("{at}[]")))
}

/// `value` without the fields that belong to other parts of an `allOf`.
fn share_of(spec: &Value, all: &Value, part: &Value, value: &Value) -> Value {
    let names = |part: &Value, name: &String| resolve(spec, part)["properties"].get(name).is_some();
    let own = |name: &String| names(part, name) || !items(&all["allOf"]).any(|other| names(other, name));
    let fields = |object: &serde_json::Map<String, Value>| {
        object.clone().into_iter().filter(|(name, _)| own(name)).collect()
    };
    value.as_object().map_or_else(|| value.clone(), |object| Value::Object(fields(object)))
}

pub fn check(spec: &Value, request: &Request, reply: Option<&Reply>) -> Result<(), String> {
    // The subset has no `/user`. 307 and 401 are in GitHub's guides, not under each operation.
    if request.path == "/user" {
        return Ok(());
    }
    let reply = reply.filter(|reply| !matches!(reply.status, 301 | 307 | 401));
    let path = request.path.replace(BY_ID, &format!("/repos/{REPO}"));
    let template = path.split('/').enumerate().map(|(at, part)| match at {
        2 => "{owner}",
        3 => "{repo}",
        _ if part.parse::<u64>().is_ok() => "{issue_number}",
        _ => part,
    });
    let operation = spec["paths"][template.collect::<Vec<_>>().join("/")]
        .get(request.method.to_lowercase())
        .ok_or("no such operation")?;
    for (name, text) in &request.query {
        let mut parameters = items(&operation["parameters"]).map(|parameter| resolve(spec, parameter));
        let parameter =
            parameters.find(|parameter| parameter["name"] == **name).ok_or(format!("no parameter {name}"))?;
        validate(spec, &parameter["schema"], &text.parse::<i64>().map_or(json!(text), Value::from), name)?;
    }
    if let Some(body) = operation.get("requestBody") {
        validate(spec, &body["content"]["application/json"]["schema"], &request.body, "request")?;
    }
    let Some(reply) = reply else { return Ok(()) };
    let response =
        operation["responses"].get(reply.status.to_string()).ok_or(format!("no status {}", reply.status))?;
    validate(spec, &resolve(spec, response)["content"]["application/json"]["schema"], &reply.body, "reply")
}

#[test]
fn the_description_accepts_the_fake_and_rejects_what_github_would_not_say() {
    if outside_data(FILE).is_none() {
        return;
    }
    let create = |body| Request {
        method: "POST".into(),
        path: format!("/repos/{REPO}/issues"),
        query: Vec::new(),
        token: TOKEN.into(),
        body,
        at: std::time::Instant::now(),
    };
    let request = create(json!({"title": "t", "labels": ["a"], "assignees": ["b"]}));
    let reply = Repository::new("http://fake").answer(&request);
    let verdict = |request: &Request, change: &dyn Fn(&mut Reply)| {
        let mut reply = reply.clone();
        change(&mut reply);
        check(description().unwrap(), request, Some(&reply))
    };
    assert_eq!(verdict(&request, &|_| ()), Ok(()));
    assert!(verdict(&create(json!({"body": "no title"})), &|_| ()).is_err());
    assert!(verdict(&create(json!({"title": "t", "lables": []})), &|_| ()).is_err());
    assert!(verdict(&request, &|reply| reply.status = 200).is_err());
    assert!(verdict(&request, &|reply| reply.body["number"] = json!("1")).is_err());
    assert!(verdict(&request, &|reply| reply.body["user"] = json!({"login": "x"})).is_err());
}
