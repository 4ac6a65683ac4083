"""CWL's expressions, evaluated in this process by QuickJS, each in a fresh sandbox."""

import json
from typing import Any

import quickjs
from cwl_utils import expression
from cwl_utils.errors import JavascriptException
from cwl_utils.sandboxjs import NodeJSEngine, code_fragment_to_js

from outrider.flow.values import Object

MEMORY_LIMIT = 2 << 30


class _Engine(NodeJSEngine):
    """Inherits only the lookup of plain references such as `$(inputs.name)`."""

    def eval(  # type: ignore[override]
        self, scan: str, jslib: str, *, timeout: float, variables: Object, **_: Any
    ) -> Any:
        sandbox = quickjs.Context()
        sandbox.set_memory_limit(MEMORY_LIMIT)
        sandbox.set_time_limit(timeout)
        try:
            for name, value in variables.items():
                # An expression for each item of a long input must not pay for all the others.
                if name != "inputs" or name in scan or name in jslib:
                    sandbox.set(name, sandbox.parse_json(json.dumps(value)))
            function = code_fragment_to_js(scan).removeprefix('"use strict";')
            result = sandbox.eval(f'"use strict";\n{jslib}\n;JSON.stringify({function})')
        except quickjs.JSException as error:
            said = str(error).partition("\n")[0]
            if "interrupted" in said:
                said = f"JavaScript ran past its time limit of {timeout:g} s (--eval-timeout)"
            raise JavascriptException(f"{said}, in ${' '.join(scan.split())[:200]}") from None
        if result is None:
            raise JavascriptException(f"${' '.join(scan.split())[:200]} is undefined")
        return json.loads(result)


_ENGINE = _Engine()


def evaluate(
    ex: Any,
    jobinput: Object,
    requirements: list[Object],
    outdir: str | None = None,
    tmpdir: str | None = None,
    resources: Object | None = None,
    *,
    timeout: float,
    context: Any = None,
    strip_whitespace: bool = True,
    cwlVersion: str = "",
    **_: Any,
) -> Any:
    """`cwl_utils.expression.do_eval`, but it prints the inputs only when JavaScript reads them."""
    if not expression.needs_parsing(ex):
        return ex
    runtime = (resources or {}) | {"tmpdir": tmpdir or None, "outdir": outdir or None}
    variables: Any = {"inputs": jobinput, "self": context, "runtime": runtime}
    allowed = [r for r in requirements if r["class"] == "InlineJavascriptRequirement"]
    return expression.interpolate(
        ex,
        variables,
        jslib="\n".join(allowed[-1].get("expressionLib", [])) if allowed else "",
        fullJS=bool(allowed),
        strip_whitespace=strip_whitespace,
        escaping_behavior=1 if cwlVersion in expression.OLD_ESCAPE_CWL_VERSIONS else 2,
        js_engine=_ENGINE,
        timeout=timeout,
        variables=variables,
    )


def install() -> None:
    """Make cwltool evaluate through us, so that it never looks for Node.js."""
    expression.do_eval = evaluate  # type: ignore[assignment]


def syntax_error(text: str) -> str | None:
    """Compile the expressions in a field without running them, and say what is wrong."""
    while found := expression.scanner(text):
        start, end = found
        if text[start] == "$":
            try:
                quickjs.Context().eval(
                    f"(function(){{{code_fragment_to_js(text[start + 1 : end])}}})"
                )
            except quickjs.JSException as error:
                return str(error).partition("\n")[0]
        text = text[end:]
    return None
