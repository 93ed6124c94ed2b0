//! The code interpreter. [`programs`] explains how it works.

mod cell;
mod contexts;
mod language;
mod objects;
mod programs;
mod records;
mod run;
mod supervisor;
mod transcript;

use crate::http::router::Routes;

pub fn add(routes: &mut Routes) {
    let path = |rest: &str| format!("/v1/sandboxes/{{sandbox}}/interpreter{rest}");
    routes.post(&path(":run"), run::run, "Run a cell, for up to 60 s unless `timeoutMs` is given");
    routes.get(&path("/contexts"), contexts::list, "List the interpreter's contexts");
    routes.post(&path("/contexts"), contexts::create, "Start a context, with variables of its own");
    routes.post(&path("/contexts/{context}:restart"), contexts::restart, "Start a context again, empty");
    routes.post(&path("/contexts/{context}:interrupt"), contexts::interrupt, "Interrupt the running cell");
    routes.delete(&path("/contexts/{context}"), contexts::delete, "End a context, and remove its results");
    routes.get(&path("/contexts/{context}/results/{file}"), contexts::result, "Read a result that is a file");
}
