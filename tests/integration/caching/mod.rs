//! What is stored and served, by the rules of HTTP and of the routes.

mod differential;
mod directives;
mod downstream;
mod http_rules;
mod links;
mod outside_clients;
mod own_request;
mod persisted_queries;
mod query_bodies;
mod response_headers;
mod route_settings;
mod selecting;
mod spellings;
mod storing;
mod waiting;
