//! Makes the OpenAPI document, at build time, from the `.proto` files and the table of routes.

mod routes;
mod schemas;

use std::error::Error;

use protox::{Compiler, prost_reflect::MethodDescriptor};
use serde_json::{Value, json};

use self::{
    routes::{ROUTES, Route, SERVICES, example_in_path},
    schemas::{Schemas, comment},
};

pub const PROTO_FOLDER: &str = "../proto";

const ABOUT: &str = "The backend port's data calls. JSON is the proto3 mapping: 64-bit numbers are \
    strings, and a field that is left out is zero or empty. A request with an unknown field is \
    refused. The client port also answers POST /v1/login, and needs no key.";

pub fn document() -> Result<Value, Box<dyn Error>> {
    let files = SERVICES.map(|service| format!("tidings/v1/{}.proto", service.to_lowercase()));
    let mut compiler = Compiler::new([PROTO_FOLDER])?;
    let pool = compiler.include_source_info(true).open_files(files)?.descriptor_pool();
    let services = pool.services().filter(|service| SERVICES.contains(&service.name()));

    let (mut paths, mut schemas, mut routed) = (json!({}), Schemas::default(), 0);
    for method in services.flat_map(|service| service.methods().collect::<Vec<_>>()) {
        let rpc = format!("{}.{}", method.parent_service().name(), method.name());
        if ROUTES.iter().all(|route| route.rpc != rpc) {
            return Err(format!("{rpc} has no route in api/openapi/routes.rs").into());
        }
        for (place, route) in ROUTES.iter().enumerate().filter(|(_, route)| route.rpc == rpc) {
            let (verb, path) = route.call.split_once(' ').ok_or(route.call)?;
            let mut operation = operation(route, &method, &mut schemas)?;
            operation["x-order"] = place.into();
            paths[path][verb.to_lowercase()] = operation;
            routed += 1;
        }
    }
    if routed != ROUTES.len() {
        return Err("a route in api/openapi/routes.rs names no gRPC method".into());
    }
    let error = pool.get_message_by_name("tidings.v1.ErrorReply").ok_or("no ErrorReply")?;
    let error = reply("The code says what to do next.", schemas.message(&error));
    Ok(json!({
        "openapi": "3.0.3",
        "info": { "title": "Tidings", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        "security": [{ "apiKey": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "apiKey": { "type": "http", "scheme": "bearer" } },
            "responses": { "Error": error },
            "schemas": schemas.0,
        },
    }))
}

fn operation(
    route: &Route,
    method: &MethodDescriptor,
    schemas: &mut Schemas,
) -> serde_json::Result<Value> {
    let words = route.summary.split(' ').filter(|word| !["a", "an", "the"].contains(word));
    let mut operation = json!({
        "operationId": words.collect::<Vec<_>>().join("_").to_lowercase(),
        "summary": route.summary,
        "description": comment(&method.parent_file(), method.path()),
        "tags": [method.parent_service().name()],
        "parameters": parameters(route, method, schemas),
        "responses": {
            "200": reply("Done.", schemas.message(&method.output())),
            "4XX": { "$ref": "#/components/responses/Error" },
            "5XX": { "$ref": "#/components/responses/Error" },
        },
    });
    if !route.example.is_empty() {
        let example: Value = serde_json::from_str(route.example)?;
        let body = json!({ "schema": schemas.message(&method.input()), "example": example });
        operation["requestBody"] =
            json!({ "required": true, "content": { "application/json": body } });
    }
    Ok(operation)
}

/// Without a body, the fields that the path does not give are in the query.
fn parameters(route: &Route, method: &MethodDescriptor, schemas: &mut Schemas) -> Vec<Value> {
    let in_path: Vec<_> = route.call.split(['{', '}']).skip(1).step_by(2).collect();
    let mut parameters = Vec::from_iter(in_path.iter().map(|name| {
        json!({
            "name": name, "in": "path", "required": true, "example": example_in_path(name),
            "schema": { "type": "string", "minLength": 1 },
        })
    }));
    let request = method.input();
    let names_a_field = in_path.iter().any(|name| request.get_field_by_name(name).is_some());
    if route.example.is_empty() && names_a_field {
        let rest = request.fields().filter(|field| !in_path.contains(&field.name()));
        parameters.extend(rest.map(|field| {
            json!({ "name": field.json_name(), "in": "query", "schema": schemas.field(&field) })
        }));
    }
    parameters
}

fn reply(description: &str, schema: Value) -> Value {
    json!({ "description": description, "content": { "application/json": { "schema": schema } } })
}
