//! The agent tools.

mod clients;
mod commands;
mod crashes;
mod files;
mod hook_managers;
mod mcp;
mod paths;
mod planned;
mod real_project;
mod review;
mod run_code;
mod settings;
mod steering;
mod symbols;
