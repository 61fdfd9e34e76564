//! TypeScript handlers, on a Node that cannot strip types by itself too.

use serde_json::json;
use touba_tests::{in_every_mode, project};

const TOOL: &str = r#"import { readFileSync } from "node:fs";
import { Order, total } from "./lib/orders.js";
import { RATE } from "./lib";
import type { Absent } from "not-installed";

enum Kind { Small, Large }
class Report<T> {
  constructor(private readonly value: T, public kind: Kind) {}
  text(): string { return `${this.value} ${Kind[this.kind]}`; }
}

export async function handle({ orders }: { orders: Order[] }): Promise<string> {
  const { twice } = await import("./lib/old.cts");
  return new Report<number>(twice(total(orders)) * RATE, Kind.Large).text() satisfies string;
}

export function read(name: string): Absent {
  return readFileSync(name as string, "utf8");
}
"#;

#[test]
fn types_are_stripped_from_a_handler_and_what_it_imports() {
    in_every_mode(|p| {
        p.copy_touba();
        p.write("tool.ts", TOOL);
        p.write(
            "lib/orders.ts",
            "export interface Order { n: number }\nexport const total = (all: Order[]) => all[0]!.n;",
        );
        p.write("lib/index.ts", "\u{feff}export const RATE: number = 10;\r\n");
        p.write("lib/old.cts", "exports.twice = (n: number) => n ? require('./two').TWO * n : import('./unused');");
        p.write("lib/two.ts", "exports.TWO = 2 as number;");
        p.write("lib/unused.ts", "let b: = 2;");
        assert_eq!(p.call(&["tool.ts", "--code", "lib", "--input", r#"{"orders": [{"n": 2}]}"#]).value(), "40 Large");

        let error = p.call(&["tool.ts:read", "--code", "lib", "--input", r#""/etc/shadow""#]).failure("ProcessError");
        assert_eq!(error["position"], json!({"file": "tool.ts", "line": 18, "column": 10}));
    });
}

#[test]
fn a_syntax_error_has_its_place_and_a_file_that_is_not_granted_is_explained() {
    let p = project();
    p.write("tool.ts", "import { one } from './other.ts';\nexport default (): number => one;");
    p.write("other.ts", "export const one = 1;\nlet b: = 2;");
    let error = p.touba(&["call", "tool.ts", "--code", "other.ts"]).failure("ProcessError");
    assert_eq!(
        [&error["class"], &error["position"]],
        [&json!("SyntaxError"), &json!({"file": "other.ts", "line": 2, "column": 8})]
    );

    p.write("decorated.ts", "class A {\n  @logged run() {}\n}");
    let error = p.touba(&["call", "decorated.ts", "--error-detail", "message"]).failure("ProcessError");
    assert!(error["position"]["line"] == 2 && error["detail"].to_string().contains("decorators"), "{error}");

    let run = p.touba(&["call", "--explain", "tool.ts"]);
    assert!(run.status == 1 && run.stderr.contains("--code other.ts"), "{run:?}");
}
