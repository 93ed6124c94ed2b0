"""What each language's cells can do."""

from support.checks import output


def test_python_values(make_context):
    context = make_context("python")
    for code, value in [
        ("x = 20", None),
        ("x + 1", "21"),
        ("_ * 2", "42"),
        ("x;", None),
        ("", None),
        ("'é\\ud800'", "'é\\ud800'"),
        ("import asyncio\nawait asyncio.sleep(0)\ntask = asyncio.create_task(asyncio.sleep(0.01, 'late'))", None),
        ("await task", "'late'"),
        ("asyncio.run(asyncio.sleep(0, 7))", "7"),
        ("import pickle\nclass Point: pass\ntype(pickle.loads(pickle.dumps(Point()))) is Point", "True"),
        (
            "import multiprocessing\ndef f(n): return n * x\nwith multiprocessing.Pool(1) as p: r = p.map(f, [2])\nr",
            "[40]",
        ),
        ("import inspect; inspect.getsource(f)", repr("def f(n): return n * x\n")),
    ]:
        assert context.value(code) == value, code
    assert context.ok("{'b': [2**70, None], 'a': 1.5}")["results"][0]["data"]["application/json"] == {
        "b": [2**70, None],
        "a": 1.5,
    }
    assert list(context.ok("[float('nan')]")["results"][0]["data"]) == ["text/plain"]
    rich = "class Rich:\n    def _repr_html_(self): return '<b>'\n    def _repr_png_(self): 1 / 0\n"
    shown, raw = context.ok(f"{rich}display(Rich()); display({{'text/markdown': '# a'}}, raw=True)")["results"]
    assert (shown["data"]["text/html"], len(shown["data"]), raw["data"]) == ("<b>", 2, {"text/markdown": "# a"})
    assert context.printed("%matplotlib inline\nif x:\n    !echo $((6 * 7))\nprint('''\n!a''')") == "42\n\n!a"


def test_python_imports_nothing_heavy_and_survives_modules_that_shadow_its_own(shared, make_context):
    output(shared, "mkdir shadows; cd shadows; for m in json ast traceback; do echo 1/0 >$m.py; done; echo v=3 >own.py")
    context = make_context("python", cwd="shadows")
    assert context.value("import own, sys; [own.v, *{'asyncio', 'typing', 'hashlib'} & set(sys.modules)]") == "[3]"
    assert context.run("1 / 0")["error"]["name"] == "ZeroDivisionError"


def test_python_tracebacks_show_the_cells_and_nothing_of_the_runner(make_context):
    context = make_context("python")
    context.ok("def fail():\n    raise ValueError('bad')")
    assert context.run("x = 1\nfail()")["error"] == {
        "name": "ValueError",
        "value": "bad",
        "traceback": "Traceback (most recent call last):\n"
        '  File "<cell 2>", line 2, in <module>\n    fail()\n'
        "  File \"<cell 1>\", line 2, in fail\n    raise ValueError('bad')\n"
        "ValueError: bad\n",
    }
    for code, name in [
        ("x = 2\nx +", "SyntaxError"),
        ("x = 2\nreturn", "SyntaxError"),
        ("import asyncio; await asyncio.sleep(0); fail()", "ValueError"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("input()", "EOFError"),
        ("def deep(): deep()\ndeep()", "RecursionError"),
        ("raise OSError('x' * 10**7)", "OSError"),
    ]:
        execution = context.run(code)
        assert (execution["status"], execution["error"]["name"]) == ("error", name), code
        first_file = execution["error"]["traceback"].split('File "')[1]
        assert first_file.startswith("<cell "), execution["error"]["traceback"]
        assert "stint" not in execution["error"]["traceback"]
    assert context.value("x") == "1"


def test_javascript_values(shared, make_context):
    output(shared, "mkdir -p js/node_modules/own; cd js; echo 'exports.v = 3' >node_modules/own/index.js")
    shared.files.write("/workspace/js/own.mjs", "export default 4; export const five = 5")
    context = make_context("javascript", cwd="js")
    for code, value in [
        ("const x = 20; class Point {}; function f() { return x }", None),
        ("x + 1", "21"),
        ("const x = await Promise.resolve(30); [f(), new Point]", "[ 30, Point {} ]"),
        ("new Promise(go => setTimeout(go, 5, 'late'))", "'late'"),
        ("[10n ** 20n, -0, NaN, null]", "[ 100000000000000000000n, -0, NaN, null ]"),
        ("null", "null"),
        ("require('own').v", "3"),
        ("(await import('./own.mjs')).five", "5"),
        (
            "import four, {\n  five as v,\n} from './own.mjs'\nimport * as path from 'node:path';\n[four, v, path.sep]",
            "[ 4, 5, '/' ]",
        ),
        ("import 'own'; `import a from 'b'; import(c)` // import d from 'e'", "\"import a from 'b'; import(c)\""),
    ]:
        assert context.value(code) == value, code
    assert context.ok("({a: [1, null]})")["results"][0]["data"]["application/json"] == {"a": [1, None]}
    assert list(context.ok("({a: new Map})")["results"][0]["data"]) == ["text/plain"]
    assert context.ok("display('<b>', 'text/html')")["results"][0]["data"]["text/html"] == "<b>"


def test_javascript_errors(make_context):
    context = make_context("javascript")
    context.ok("function fail() {\n  throw new RangeError('bad')\n}")
    assert context.run("\nfail()")["error"] == {
        "name": "RangeError",
        "value": "bad",
        "traceback": "RangeError: bad\n    at fail (cell-1:2:9)\n    at cell-2:2:1\n",
    }
    assert context.run("1;\n1 +* 2")["error"]["traceback"].endswith("\n    at cell-3:2:4\n")
    assert context.run("await 0; fail()")["error"]["name"] == "RangeError"
    assert context.run("throw 7")["error"]["value"] == "7"
    assert (
        "Uncaught RangeError: bad"
        in context.ok("setTimeout(fail); await new Promise(go => setTimeout(go, 9))")["stderr"]
    )
    for busy in (
        "await new Promise(go => setTimeout(go)); for (;;);",
        "setTimeout(() => { for (;;); }); await new Promise(go => setTimeout(go, 1e6))",
    ):
        assert context.run(busy, timeout_ms=300)["status"] == "timeout"
        assert context.value("await new Promise(go => setTimeout(go, 1)); typeof fail") == "'function'"
    assert "exited with status 3" in context.run("process.exit(3)")["error"]["value"]


def test_bash_keeps_its_shell_through_exit_and_errors(make_context):
    context = make_context("bash")
    context.ok("cd /tmp; declare -A map=([a]=1); f() { echo f$1; }; export V=v")
    for code, status, printed in [
        ("echo a; exit 3; echo b", "3", "a\n"),
        ("g() { exit 4; }; g; echo b", "4", ""),
        ("set -e; echo a; sh -c 'exit 5'; echo b", "5", "a\n"),
        ("set -euo pipefail; false | true; echo b", "1", ""),
        ("echo a; no-such-command", "127", "a\n"),
        ("if then", "2", ""),
    ]:
        execution = context.run(code)
        assert (execution["status"], execution["error"]["value"], execution["stdout"]) == ("error", status, printed), (
            code
        )
    assert context.printed("false; (exit 1); cat; echo 'a!b' \"!!\"; exit 0; echo b") == "a!b !!"
    assert context.ok("sleep 0 & wait")["stderr"] == ""
    assert context.printed("f ${map[a]}; sh -c 'echo $V $PWD'") == "f1\nv /tmp"
