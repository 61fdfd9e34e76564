//! `ast_inspect`.

use serde_json::{Value, json};
use touba_tests::{Project, Run, on_main_hosts, project};

fn found(p: &Project, input: Value, show: impl Fn(&Value) -> String) -> Vec<String> {
    p.tool("ast_inspect", input).value()["symbols"].as_array().unwrap().iter().map(show).collect()
}

fn text<'a>(symbol: &'a Value, key: &str) -> &'a str {
    symbol[key].as_str().unwrap()
}

#[test]
fn each_language_gives_its_declarations_with_lines_and_signatures() {
    let p = project();
    let samples: [(&str, &str, &[&str]); 8] = [
        (
            "a.rs",
            "pub struct S { a: u8 }\nenum E { A }\ntype T = u8;\ntrait Tr {\n  fn need(&self);\n}\nimpl S {\n  pub fn get(&self,\n    n: u8) -> u8 {\n    fn inner() {}\n    n\n  }\n}\n// fn not() {}\n",
            &[
                "struct S 1-1 pub struct S",
                "enum E 2-2 enum E",
                "type T 3-3 type T = u8;",
                "trait Tr 4-6 trait Tr",
                "method need 5-5 fn need(&self);",
                "method get 8-12 pub fn get(&self, n: u8) -> u8",
                "function inner 10-10 fn inner()",
            ],
        ),
        (
            "a.go",
            "package a\ntype S struct {\n a int\n}\ntype I interface { Do() }\ntype N int\nfunc (s *S) Get() int { return 1 }\nfunc F[T any](t T) {}\n",
            &[
                "struct S 2-4 type S struct",
                "interface I 5-5 type I interface",
                "method Do 5-5 Do()",
                "type N 6-6 type N int",
                "method Get 7-7 func (s *S) Get() int",
                "function F 8-8 func F[T any](t T)",
            ],
        ),
        (
            "a.py",
            "class C(B):\r\n    @property\r\n    async def get(self) -> int:\r\n        def inner(): pass\r\n\r\ntype T = int\r\n",
            &[
                "class C 1-4 class C(B)",
                "method get 3-4 async def get(self) -> int",
                "function inner 4-4 def inner()",
                "type T 6-6 type T = int",
            ],
        ),
        (
            "a.js",
            "export function f(a) {}\nexport const g = (a) => a;\nconst n = 1;\nclass C {\n  get() {}\n}\nexports.h = function () {};\n",
            &[
                "function f 1-1 export function f(a)",
                "function g 2-2 export const g = (a) =>",
                "class C 4-6 class C",
                "method get 5-5 get()",
                "function h 7-7 exports.h = function ()",
            ],
        ),
        (
            "a.ts",
            "interface I { do(): void }\nexport type T = string;\nenum E { A }\nabstract class C<X> {\n  run = () => 1;\n}\nfunction f(a: number): void {}\n",
            &[
                "interface I 1-1 interface I",
                "method do 1-1 do(): void",
                "type T 2-2 export type T = string;",
                "enum E 3-3 enum E",
                "class C 4-6 abstract class C<X>",
                "method run 5-5 run = () =>",
                "function f 7-7 function f(a: number): void",
            ],
        ),
        ("a.tsx", "const App = () => <p>{1}</p>;\n", &["function App 1-1 const App = () =>"]),
        (
            "a.c",
            "struct s { int a; };\ntypedef struct { int x; } P;\ntypedef int N;\nint (*pointer)(void);\nint later(struct s *);\nstatic char *f(void) {\n}\n",
            &[
                "struct s 1-1 struct s",
                "struct P 2-2 typedef struct",
                "type N 3-3 typedef int N;",
                "function later 5-5 int later(struct s *);",
                "function f 6-7 static char *f(void)",
            ],
        ),
        (
            "A.java",
            "public class A {\n  A() {}\n  int get(int n) { return n; }\n}\ninterface I {}\nrecord R(int a) {}\n",
            &[
                "class A 1-4 public class A",
                "method A 2-2 A()",
                "method get 3-3 int get(int n)",
                "interface I 5-5 interface I",
                "class R 6-6 record R(int a)",
            ],
        ),
    ];
    for (path, source, expected) in samples {
        p.write(path, source);
        let show = |it: &Value| {
            format!(
                "{} {} {}-{} {}",
                text(it, "kind"),
                text(it, "name"),
                it["start_line"],
                it["end_line"],
                text(it, "signature")
            )
        };
        assert_eq!(found(&p, json!({"path": path}), show), expected);
    }
    let paths = |input| found(&p, input, |it| text(it, "path").into());
    assert_eq!(paths(json!({"path": ".", "name": "get"})), ["A.java", "a.js", "a.py", "a.rs"]);
    assert_eq!(paths(json!({"path": ".", "kind": "interface"})), ["A.java", "a.go", "a.ts"]);
    assert_eq!(paths(json!({"path": ".", "name": "i*n*r", "kind": "function"})), ["a.py", "a.rs"]);
    p.tool("ast_inspect", json!({"path": ".", "kind": "fn"})).problem("ToolInputInvalid", &["`function`"]);
}

#[test]
fn ignored_broken_large_and_binary_files_are_coped_with() {
    on_main_hosts(|p| {
        for path in ["built/a.py", "sub/skip.py", "sub/keep_gen.py", "x_gen.py", "local.py", "other.py", ".git/a.py"] {
            p.write(path, "def f(): pass\n");
        }
        p.write(".gitignore", "\u{feff}/built/\r\n*_gen.py\r\n");
        p.write("sub/.gitignore", "!keep_gen.py\nskip.py");
        p.write(".git/info/exclude", "local.py");
        p.write(".ignore", "other.py");
        p.write("broken.rs", b"fn before() {}\nfn half( { caf\xe9 }\n\nfn f() {}\n");
        p.write("deep.js", format!("x = {}1{};\nfunction f() {{}}", "[".repeat(20_000), "]".repeat(20_000)));
        p.write("large.py", "def f(): pass\n".repeat(200_000));
        p.write("video.ts", b"G\0\0");
        let paths = |path| found(p, json!({"path": path, "name": "f"}), |it| text(it, "path").into());
        assert_eq!(paths("."), ["broken.rs", "deep.js", "sub/keep_gen.py"]);
        assert_eq!([paths("sub"), paths("x_gen.py")].concat(), ["sub/keep_gen.py", "x_gen.py"]);
        let skipped = p.tool("ast_inspect", json!({"path": ".", "name": "absent"})).value()["skipped"].take();
        assert!(skipped[0]["path"] == "large.py" && skipped[1]["reason"] == "it is a binary file", "{skipped}");
        p.tool("ast_inspect", json!({"path": "large.py"})).problem("FileTooLarge", &["2 MiB"]);
        p.tool("ast_inspect", json!({"path": ".ignore"})).problem("FileUnusable", &["Rust, Go"]);
    });
}

#[test]
fn results_are_bounded_and_in_order_across_batches() {
    let p = project();
    let comment = format!("# {}\n", "x".repeat(100_000));
    for n in 0..40 {
        p.write(format!("{n:02}.py"), format!("{comment}class C: pass\n{}", "def f(): pass\n".repeat(100)))
    }
    let classes = found(&p, json!({"path": ".", "kind": "class"}), |it| text(it, "path").into());
    assert_eq!(classes, (0..40).map(|n| format!("{n:02}.py")).collect::<Vec<_>>());
    let all = p.tool("ast_inspect", json!({"path": "."})).value();
    assert!(all["truncated"] == true && (60_000..=65_537).contains(&all["symbols"].to_string().len()));
    assert!(all["skipped"].is_null() && p.processes().is_empty());
}

#[test]
fn nothing_is_parsed_without_a_sandbox() {
    let p = project();
    p.write("a.py", "def f(): pass");
    let inspect = |first: &str| {
        Run::of(p.tool_command("ast_inspect", json!({"path": "."})).env("TOUBA_BWRAP_COMMAND", p.wrap_bwrap(first)))
    };
    inspect("exit 1").refused("Unavailable", &[]);
    // The second argument is the descriptor of bubblewrap's options.
    assert_eq!(inspect(&format!("cat /proc/self/fd/$2 > {}", p.text("../options"))).value()["symbols"][0]["name"], "f");
    assert!(p.read("../options").contains("--unshare-net") && !p.read("../options").contains(p.dir.to_str().unwrap()));
}
