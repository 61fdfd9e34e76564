//! Turns typed functions into routes, and into the OpenAPI document that describes them. So the two cannot differ.
//!
//! The two crates for this job were considered, and each costs trust:
//!
//! - `utoipa-axum` takes schemas from a derive of its own, and `aide` 0.15 from schemars 0.9. With either, each type
//!   would be described a second time, and could differ from what the other contracts say of it.
//! - `aide` 0.16 takes our schemars, but is an alpha. It also has one generator, which describes a type as it is read,
//!   while a response must be described as it is written.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Path, Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, on};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use touba_base::text::shorten;
use touba_base::{Problem, Result, StudioCode};

use super::answer::{ErrorBody, failure, respond};
use crate::studio::Studio;

/// The one route that needs no token.
pub(crate) const HEALTH: &str = "/api/health";
pub(crate) const TOKEN_HEADER: &str = "X-Studio-Token";

const MAX_BODY_BYTES: usize = 4 << 20;
const BODY_PATIENCE: Duration = Duration::from_secs(30);

/// Stands in where a route is without parameters in its path, or without input.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

/// The function behind a route. It is given the path's parameters, and the input: the body of a POST or PUT, and else
/// the query. It may block.
pub(super) type Handler<P, I, O> = fn(&Arc<Studio>, P, I) -> Result<O>;

/// Something that is built from the route table: the router, or the document.
pub(super) trait Routes {
    fn add<P: Input, I: Input, O: Output>(
        &mut self,
        method: Method,
        path: &'static str,
        summary: &str,
        handler: Handler<P, I, O>,
    );
}

pub(super) trait Input: DeserializeOwned + JsonSchema + Send + 'static {}
impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {}

pub(super) trait Output: Serialize + JsonSchema + Send + 'static {}
impl<T: Serialize + JsonSchema + Send + 'static> Output for T {}

fn has_body(method: &Method) -> bool {
    [Method::POST, Method::PUT].contains(method)
}

fn invalid(cause: String) -> Problem {
    StudioCode::RequestInvalid.because(shorten(&cause), "`touba contract studio.openapi` describes each route.")
}

impl Routes for Router<Arc<Studio>> {
    fn add<P: Input, I: Input, O: Output>(
        &mut self,
        method: Method,
        path: &'static str,
        _: &str,
        handler: Handler<P, I, O>,
    ) {
        let answer = move |State(studio): State<Arc<Studio>>, request: Request| async move {
            let (place, input) = match read(request).await {
                Ok(read) => read,
                Err(problem) => return failure(&studio, problem),
            };
            let work = move || match handler(&studio, place, input) {
                Ok(output) => respond(&studio, StatusCode::OK, &output),
                Err(problem) => failure(&studio, problem),
            };
            tokio::task::spawn_blocking(work)
                .await
                .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
        };
        let filter = MethodFilter::try_from(method).expect("the table has only the usual methods");
        *self = std::mem::take(self).route(path, on(filter, answer));
    }
}

/// Reads a request's path parameters and its input.
async fn read<P: Input, I: Input>(request: Request) -> Result<(P, I)> {
    let (mut head, body) = request.into_parts();
    let Path(place) = Path::from_request_parts(&mut head, &()).await.map_err(|flaw| invalid(flaw.body_text()))?;
    if !has_body(&head.method) {
        return Ok((place, Query::try_from_uri(&head.uri).map_err(|flaw| invalid(flaw.body_text()))?.0));
    }
    let bytes = read_body(body).await?;
    let mut json = serde_json::Deserializer::from_slice(if bytes.is_empty() { b"{}" } else { &bytes });
    let input = serde_path_to_error::deserialize(&mut json).map_err(|error| invalid(format!("the body: {error}")))?;
    json.end().map_err(|error| invalid(format!("the body: {error}")))?;
    Ok((place, input))
}

async fn read_body(body: Body) -> Result<axum::body::Bytes> {
    let too_large = || StudioCode::RequestTooLarge.because("the body is larger than the limit of 4 MiB", "Send less.");
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(read) => read.map_err(|_| too_large()),
        Err(_) => Err(invalid("the body did not arrive in time".into())),
    }
}

/// The OpenAPI document, while routes are being added to it.
pub(super) struct OpenApiDocument {
    paths: Value,
    inputs: SchemaGenerator,
    outputs: SchemaGenerator,
}

impl OpenApiDocument {
    pub fn new() -> Self {
        let settings = || SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self {
            paths: json!({}),
            inputs: settings().into_generator(),
            outputs: settings().for_serialize().into_generator(),
        }
    }

    pub fn finish(mut self) -> Value {
        let mut schemas = self.inputs.take_definitions(true);
        schemas.extend(self.outputs.take_definitions(true));
        json!({
            "openapi": "3.1.0",
            "info": {"title": "Touba Studio", "version": "1"},
            "servers": [{"url": "http://127.0.0.1:8765"}],
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "schemas": schemas,
                "securitySchemes": {"token": {"type": "apiKey", "in": "header", "name": TOKEN_HEADER}},
            },
        })
    }

    /// Describes each field of a type as a parameter. `place` is "path" or "query".
    fn parameters<T: JsonSchema>(&mut self, place: &str) -> Vec<Value> {
        let schema = T::json_schema(&mut self.inputs).to_value();
        let parameter = |(name, own): (&String, &Value)| {
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            json!({"name": name, "in": place, "required": is_required, "schema": without_null(own)})
        };
        schema["properties"].as_object().into_iter().flatten().map(parameter).collect()
    }
}

impl Routes for OpenApiDocument {
    fn add<P: Input, I: Input, O: Output>(
        &mut self,
        method: Method,
        path: &'static str,
        summary: &str,
        _: Handler<P, I, O>,
    ) {
        let content = |schema| json!({"application/json": {"schema": schema}});
        let mut parameters = self.parameters::<P>("path");
        let mut operation = json!({
            "summary": summary,
            "responses": {
                "200": {"description": "Done.", "content": content(self.outputs.subschema_for::<O>())},
                "default": {"description": "Not done.", "content": content(self.outputs.subschema_for::<ErrorBody>())},
            },
        });
        if !has_body(&method) {
            parameters.extend(self.parameters::<I>("query"));
        } else if I::schema_id() != Nothing::schema_id() {
            // An empty body is read as `{}`.
            let is_required = serde_json::from_str::<I>("{}").is_err();
            let content = content(self.inputs.subschema_for::<I>());
            operation["requestBody"] = json!({"required": is_required, "content": content});
        }
        operation["parameters"] = parameters.into();
        if path == HEALTH {
            operation["security"] = json!([]);
        }
        self.paths[path][method.as_str().to_lowercase()] = operation;
    }
}

/// Takes null out of the schema of an optional parameter, which is left out and is never null.
fn without_null(schema: &Value) -> Value {
    let schema = schema["anyOf"].get(0).unwrap_or(schema);
    let mut plain = serde_json::Map::new();
    for (key, value) in schema.as_object().into_iter().flatten() {
        let value = match value {
            Value::Null => continue,
            Value::Array(types) if key == "type" => &types[0],
            value => value,
        };
        plain.insert(key.clone(), value.clone());
    }
    plain.into()
}
