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
mod settings;
mod steering;
mod symbols;
