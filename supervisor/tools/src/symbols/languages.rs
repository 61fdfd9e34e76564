//! Which nodes of each grammar declare a symbol.

use std::path::Path;

use tree_sitter::{Node, Tree};

use super::{MAX_NAME_BYTES, Symbol, SymbolKind};

pub(crate) const NAMES: &str = "Rust, Go, Python, JavaScript, TypeScript, C and Java";
const MAX_SIGNATURE_BYTES: usize = 300;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Language {
    Rust,
    Go,
    Python,
    JavaScript,
    TypeScript,
    Tsx,
    C,
    Java,
}

#[derive(Clone, Copy)]
enum Rule {
    /// It has a `name`.
    Is(SymbolKind),
    /// A function, or a method if it stands in a class, an `impl` or a trait.
    FunctionOrMethod,
    /// It gives a name, in this field, to a value that may be a function or a class.
    Binds(&'static str, SymbolKind),
    GoType,
    PythonAlias,
    /// A definition or a prototype.
    CFunction,
    /// It declares nothing unless it has a body.
    CTag(SymbolKind),
    CTypedef,
}

type Rules = &'static [(&'static str, Rule)];

const RUST: Rules = &[
    ("function_item", Rule::FunctionOrMethod),
    ("function_signature_item", Rule::FunctionOrMethod),
    ("struct_item", Rule::Is(SymbolKind::Struct)),
    ("union_item", Rule::Is(SymbolKind::Struct)),
    ("enum_item", Rule::Is(SymbolKind::Enum)),
    ("trait_item", Rule::Is(SymbolKind::Trait)),
    ("type_item", Rule::Is(SymbolKind::Type)),
    ("associated_type", Rule::Is(SymbolKind::Type)),
];
const GO: Rules = &[
    ("function_declaration", Rule::Is(SymbolKind::Function)),
    ("method_declaration", Rule::Is(SymbolKind::Method)),
    ("method_elem", Rule::Is(SymbolKind::Method)),
    ("type_spec", Rule::GoType),
    ("type_alias", Rule::GoType),
];
const PYTHON: Rules = &[
    ("function_definition", Rule::FunctionOrMethod),
    ("class_definition", Rule::Is(SymbolKind::Class)),
    ("type_alias_statement", Rule::PythonAlias),
];
/// JavaScript's grammar simply lacks the later ones.
const SCRIPT: Rules = &[
    ("function_declaration", Rule::Is(SymbolKind::Function)),
    ("generator_function_declaration", Rule::Is(SymbolKind::Function)),
    ("class_declaration", Rule::Is(SymbolKind::Class)),
    ("method_definition", Rule::Is(SymbolKind::Method)),
    ("variable_declarator", Rule::Binds("name", SymbolKind::Function)),
    ("assignment_expression", Rule::Binds("left", SymbolKind::Function)),
    ("field_definition", Rule::Binds("property", SymbolKind::Method)),
    ("pair", Rule::Binds("key", SymbolKind::Method)),
    ("public_field_definition", Rule::Binds("name", SymbolKind::Method)),
    ("function_signature", Rule::Is(SymbolKind::Function)),
    ("method_signature", Rule::Is(SymbolKind::Method)),
    ("abstract_method_signature", Rule::Is(SymbolKind::Method)),
    ("abstract_class_declaration", Rule::Is(SymbolKind::Class)),
    ("interface_declaration", Rule::Is(SymbolKind::Interface)),
    ("enum_declaration", Rule::Is(SymbolKind::Enum)),
    ("type_alias_declaration", Rule::Is(SymbolKind::Type)),
];
const C: Rules = &[
    ("function_definition", Rule::CFunction),
    ("declaration", Rule::CFunction),
    ("struct_specifier", Rule::CTag(SymbolKind::Struct)),
    ("union_specifier", Rule::CTag(SymbolKind::Struct)),
    ("enum_specifier", Rule::CTag(SymbolKind::Enum)),
    ("type_definition", Rule::CTypedef),
];
const JAVA: Rules = &[
    ("class_declaration", Rule::Is(SymbolKind::Class)),
    ("record_declaration", Rule::Is(SymbolKind::Class)),
    ("interface_declaration", Rule::Is(SymbolKind::Interface)),
    ("annotation_type_declaration", Rule::Is(SymbolKind::Interface)),
    ("enum_declaration", Rule::Is(SymbolKind::Enum)),
    ("method_declaration", Rule::Is(SymbolKind::Method)),
    ("constructor_declaration", Rule::Is(SymbolKind::Method)),
    ("compact_constructor_declaration", Rule::Is(SymbolKind::Method)),
];

impl Language {
    /// Every kind, in the order of their numbers.
    pub const ALL: [Self; 8] =
        [Self::Rust, Self::Go, Self::Python, Self::JavaScript, Self::TypeScript, Self::Tsx, Self::C, Self::Java];

    pub fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()? {
            "rs" => Self::Rust,
            "go" => Self::Go,
            "py" | "pyi" => Self::Python,
            "js" | "mjs" | "cjs" | "jsx" => Self::JavaScript,
            "ts" | "mts" | "cts" => Self::TypeScript,
            "tsx" => Self::Tsx,
            "c" | "h" => Self::C,
            "java" => Self::Java,
            _ => return None,
        })
    }
}

/// A language's parser, with the rule for each kind of node that declares a symbol.
pub(super) struct Grammar {
    pub language: tree_sitter::Language,
    /// The rule for each kind of node, by that kind's number.
    rules: Vec<Option<Rule>>,
}

/// What a node declares.
struct Declared<'a> {
    kind: SymbolKind,
    name: Node<'a>,
    /// Where the signature ends, in bytes.
    head_end: usize,
}

impl Grammar {
    pub fn of(language: Language) -> Self {
        let (language, rules) = match language {
            Language::Rust => (tree_sitter_rust::LANGUAGE, RUST),
            Language::Go => (tree_sitter_go::LANGUAGE, GO),
            Language::Python => (tree_sitter_python::LANGUAGE, PYTHON),
            Language::JavaScript => (tree_sitter_javascript::LANGUAGE, SCRIPT),
            Language::TypeScript => (tree_sitter_typescript::LANGUAGE_TYPESCRIPT, SCRIPT),
            Language::Tsx => (tree_sitter_typescript::LANGUAGE_TSX, SCRIPT),
            Language::C => (tree_sitter_c::LANGUAGE, C),
            Language::Java => (tree_sitter_java::LANGUAGE, JAVA),
        };
        let language = tree_sitter::Language::new(language);
        let rule_of =
            |id| rules.iter().find(|(kind, _)| language.node_kind_for_id(id) == Some(kind)).map(|(_, rule)| *rule);
        Self { rules: (0..language.node_kind_count() as u16).map(rule_of).collect(), language }
    }

    /// Goes through the whole tree, the parts with errors too, until `found` says no. It does not recurse.
    pub fn find(
        &self,
        tree: &Tree,
        source: &str,
        is_wanted: &dyn Fn(SymbolKind, &str) -> bool,
        found: &mut dyn FnMut(Symbol) -> bool,
    ) {
        let (mut cursor, mut above) = (tree.walk(), Vec::new());
        loop {
            let node = cursor.node();
            let rule = self.rules.get(usize::from(node.kind_id())).copied().flatten();
            if let Some(Declared { kind, name, head_end }) = rule.and_then(|rule| declared(rule, node, &above)) {
                let name = source.get(name.byte_range()).unwrap_or_default().trim_matches(['"', '\'']);
                if !name.is_empty()
                    && is_wanted(kind, name)
                    && !found(symbol(kind, name, with_keywords(node, &above), head_end, source))
                {
                    return;
                }
            }
            if cursor.goto_first_child() {
                above.push(node);
                continue;
            }
            while !cursor.goto_next_sibling() {
                if !cursor.goto_parent() {
                    return;
                }
                above.pop();
            }
        }
    }
}

fn declared<'a>(rule: Rule, node: Node<'a>, above: &[Node]) -> Option<Declared<'a>> {
    let field = |name| node.child_by_field_name(name);
    let head_end = |node: Node| node.child_by_field_name("body").map_or(node.end_byte(), |body| body.start_byte());
    let named = |kind, name: Option<Node<'a>>| Some(Declared { kind, name: name?, head_end: head_end(node) });
    match rule {
        Rule::Is(kind) => named(kind, field("name")),
        Rule::FunctionOrMethod => {
            let mut kinds = above.iter().rev().take(64).map(Node::kind);
            let owner = kinds
                .find(|kind| kind.ends_with("_item") || ["class_definition", "function_definition"].contains(kind));
            let is_method = matches!(owner, Some("impl_item" | "trait_item" | "class_definition"));
            named(if is_method { SymbolKind::Method } else { SymbolKind::Function }, field("name"))
        }
        Rule::Binds(name, kind) => {
            let (value, name) = (field("value").or(field("right"))?, field(name)?);
            let kind = match value.kind() {
                "arrow_function" | "function_expression" | "generator_function" => kind,
                "class" => SymbolKind::Class,
                _ => return None,
            };
            Some(Declared {
                kind,
                name: name.child_by_field_name("property").unwrap_or(name),
                head_end: head_end(value),
            })
        }
        Rule::GoType => {
            let definition = field("type")?;
            let (kind, keyword) = match definition.kind() {
                "struct_type" => (SymbolKind::Struct, definition.child(0)?),
                "interface_type" => (SymbolKind::Interface, definition.child(0)?),
                _ => (SymbolKind::Type, definition),
            };
            Some(Declared { kind, name: field("name")?, head_end: keyword.end_byte() })
        }
        Rule::PythonAlias => {
            let name = std::iter::successors(field("left"), |node| node.named_child(0)).last();
            named(SymbolKind::Type, name)
        }
        Rule::CFunction => {
            let (name, is_function) = c_name(field("declarator")?);
            named(SymbolKind::Function, is_function.then_some(name))
        }
        Rule::CTag(kind) => named(kind, field("body").and(field("name"))),
        Rule::CTypedef => {
            // `typedef struct { … } Point` gives the struct its only name.
            let definition = field("type")?;
            let is_anonymous = definition.child_by_field_name("name").is_none();
            let kind = match definition.kind() {
                "struct_specifier" | "union_specifier" if is_anonymous => SymbolKind::Struct,
                "enum_specifier" if is_anonymous => SymbolKind::Enum,
                _ => SymbolKind::Type,
            };
            let head_end = definition.child_by_field_name("body").map_or(node.end_byte(), |body| body.start_byte());
            Some(Declared { kind, name: c_name(field("declarator")?).0, head_end })
        }
    }
}

/// The name at the heart of a declarator, and whether it is a function's: in `int (*f)(void)` it is a pointer's.
fn c_name(mut node: Node) -> (Node, bool) {
    let mut is_function = false;
    loop {
        let is_wrapper = matches!(node.kind(), "parenthesized_declarator" | "attributed_declarator");
        let inner = if is_wrapper { node.named_child(0) } else { node.child_by_field_name("declarator") };
        let Some(inner) = inner else { return (node, is_function) };
        is_function = if is_wrapper { is_function } else { node.kind() == "function_declarator" };
        node = inner;
    }
}

/// Takes in an `export`, a `const` or Go's `type` that belongs to this declaration alone.
fn with_keywords<'a>(node: Node<'a>, above: &[Node<'a>]) -> Node<'a> {
    let wrappers = ["export_statement", "lexical_declaration", "variable_declaration", "type_declaration"];
    let is_wrapper = |outer: &&Node| {
        wrappers.contains(&outer.kind())
            && outer.child_count() <= 4
            && outer.named_child_count() == 1
            && outer.start_position().row == node.start_position().row
    };
    above.iter().rev().take_while(is_wrapper).last().copied().unwrap_or(node)
}

fn symbol(kind: SymbolKind, name: &str, node: Node, head_end: usize, source: &str) -> Symbol {
    let head = source.get(node.start_byte()..head_end).unwrap_or_default();
    let words: Vec<_> = head[..head.floor_char_boundary(8 * MAX_SIGNATURE_BYTES)].split_whitespace().collect();
    let joined = words.join(" ");
    let whole = joined.trim_end_matches([':', ' ']);
    let mut signature = whole[..whole.floor_char_boundary(MAX_SIGNATURE_BYTES)].to_owned();
    signature.extend((signature.len() < whole.len()).then_some('…'));
    let (start, end) = (node.start_position(), node.end_position());
    Symbol {
        kind,
        name: name[..name.floor_char_boundary(MAX_NAME_BYTES)].into(),
        path: String::new(),
        start_line: start.row + 1,
        end_line: (end.row + usize::from(end.column > 0)).max(start.row + 1),
        signature,
    }
}
