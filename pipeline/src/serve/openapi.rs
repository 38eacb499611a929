//! The API's OpenAPI description. Its schemas are generated from the types of the answers.

use axum::routing::get;
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::access::Terms;
use super::answers::{Device, Devices, Elephants, Group, Groups, Overruns, Refusal, Status, Stream, Streams};

pub fn routes() -> Router {
    let description = Json(description());
    Router::new().route("/api/v1/openapi.json", get(async || description))
}

fn description() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut types = settings.for_serialize().into_generator();
    let name =
        |name: &str| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
    let query = |name: &str, kind: &str| json!({"name": name, "in": "query", "schema": {"type": kind}});
    let history = query("history", "boolean");
    let operations = [
        (
            "devices/{device}",
            "A device's forecast, and its history if asked for",
            vec![name("device"), history.clone()],
            types.subschema_for::<Device>(),
        ),
        (
            "devices",
            "The first 20 devices whose names start so",
            vec![query("prefix", "string")],
            types.subschema_for::<Devices>(),
        ),
        (
            "streams/{stream}",
            "A stream's forecast, and its history if asked for",
            vec![name("stream"), history],
            types.subschema_for::<Stream>(),
        ),
        ("streams", "All streams", vec![], types.subschema_for::<Streams>()),
        ("elephants", "The coming elephants", vec![], types.subschema_for::<Elephants>()),
        (
            "overruns",
            "The devices that have moved far more in this hour than was forecast",
            vec![],
            types.subschema_for::<Overruns>(),
        ),
        (
            "groups/{group}",
            "A group's load forecasts and anomalies",
            vec![name("group")],
            types.subschema_for::<Group>(),
        ),
        (
            "groups",
            "The first 1,000 directions of the groups whose names start so",
            vec![query("prefix", "string")],
            types.subschema_for::<Groups>(),
        ),
        ("status", "The health of the data", vec![], types.subschema_for::<Status>()),
        ("access", "Whether a token is needed; this needs none", vec![], types.subschema_for::<Terms>()),
    ];
    let response = |meaning: &str, schema| json!({"description": meaning, "content": {"application/json": {"schema": schema}}});
    let refused = response(
        "Refused: 400 for a bad parameter, 401 without the token, 403 for a foreign host name",
        types.subschema_for::<Refusal>(),
    );
    let paths: Map<_, _> = (operations.into_iter())
        .map(|(path, summary, parameters, schema)| {
            let responses = json!({"200": response(summary, schema), "4XX": refused});
            (
                format!("/api/v1/{path}"),
                json!({"get": {"summary": summary, "parameters": parameters, "responses": responses}}),
            )
        })
        .collect();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "flowseer", "version": "1"},
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "schemas": types.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}
