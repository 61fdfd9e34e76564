//! Turns one file of TypeScript into JavaScript, with a map that leads a stack's positions back to it.

use std::path::Path;

use oxc_allocator::Allocator;
use oxc_ast::ast::{CallExpression, Decorator, Expression, ImportExpression, Program, Statement};
use oxc_ast_visit::{Visit, walk};
use oxc_codegen::{Codegen, CodegenOptions};
use oxc_parser::Parser;
use oxc_semantic::SemanticBuilder;
use oxc_span::SourceType;
use oxc_transformer::{TransformOptions, Transformer};
use serde::Serialize;
use serde_json::json;

/// A file, as one of Node's hooks gives it.
#[derive(Serialize)]
pub struct JavaScript {
    /// `module` or `commonjs`.
    format: &'static str,
    source: String,
}

/// Gives the JavaScript, and what it imports. For a syntax error, it gives a file that throws it.
pub fn strip(path: &Path, source: &str) -> Result<(JavaScript, Imports), JavaScript> {
    let allocator = Allocator::default();
    let kind = SourceType::from_path(path).unwrap_or_else(|_| SourceType::ts());
    let parsed = Parser::new(&allocator, source, kind).parse();
    if let Some(error) = parsed.diagnostics.errors().next() {
        let offset = error.labels.first().map_or(0, |label| label.offset() as usize);
        return Err(thrower(&source[..source.floor_char_boundary(offset)], &error.message));
    }

    let mut program = parsed.program;
    let mut decorator = FirstDecorator(None);
    decorator.visit_program(&program);
    if let Some(offset) = decorator.0 {
        return Err(thrower(&source[..offset as usize], "Node has no decorators: compile this file with tsc first"));
    }
    let scoping = SemanticBuilder::new().with_enum_eval(true).build(&program).semantic.into_scoping();
    Transformer::new(&allocator, path, &TransformOptions::default()).build_with_scoping(scoping, &mut program);
    let options = CodegenOptions { source_map_path: Some(path.into()), ..CodegenOptions::default() };
    let printed = Codegen::new().with_options(options).build(&program);
    let map = printed.map.map(|map| format!("\n//# sourceMappingURL={}\n", map.to_data_url())).unwrap_or_default();

    let is_module = program.source_type.is_module() || program.body.iter().any(Statement::is_module_declaration);
    let format = if is_module { "module" } else { "commonjs" };
    Ok((JavaScript { format, source: printed.code + &map }, imports(&program)))
}

/// Makes a file that throws a SyntaxError at the place that follows `before`.
fn thrower(before: &str, message: &str) -> JavaScript {
    let blanks: String = before.chars().map(|character| if character == '\n' { '\n' } else { ' ' }).collect();
    JavaScript { format: "module", source: format!("{blanks}raise(); function raise() {{ {} }}", throwing(message)) }
}

/// The error's stack begins at the call of `raise`, and not inside it.
fn throwing(message: &str) -> String {
    format!("const error = new SyntaxError({}); Error.captureStackTrace(error, raise); throw error;", json!(message))
}

fn imports(program: &Program) -> Imports {
    let mut found = Imports::default();
    for declaration in program.body.iter().filter_map(Statement::as_module_declaration) {
        found.declared.extend(declaration.source().map(|source| source.value.to_string()));
    }
    found.visit_program(program);
    found
}

/// The specifiers of one file.
#[derive(Default)]
pub struct Imports {
    /// These are loaded before the file runs.
    pub declared: Vec<String>,
    /// `import()` and `require` are given these as they stand.
    pub called_for: Vec<String>,
}

impl<'a> Visit<'a> for Imports {
    fn visit_import_expression(&mut self, import: &ImportExpression<'a>) {
        if let Expression::StringLiteral(name) = &import.source {
            self.called_for.push(name.value.to_string());
        }
    }

    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        self.called_for.extend(call.common_js_require().map(|name| name.value.to_string()));
        walk::walk_call_expression(self, call);
    }
}

/// Finds where the first decorator begins.
struct FirstDecorator(Option<u32>);

impl<'a> Visit<'a> for FirstDecorator {
    fn visit_decorator(&mut self, decorator: &Decorator<'a>) {
        self.0.get_or_insert(decorator.span.start);
    }
}
