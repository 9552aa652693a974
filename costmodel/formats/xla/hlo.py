"""Parses HLO text, as XLA prints it before or after optimisation."""

import re
from functools import lru_cache

from costmodel import limits
from costmodel.formats.xla.program import Array, Computation, Instruction, Program, Type, Use, dtype_named, integers
from costmodel.formats.xla.scanner import CLOSE_BRACE, CLOSE_PAREN, COMMA, OPEN_BRACE, OPEN_PAREN, STRING, Scanner
from costmodel.graph.tensor import MemorySpace, impossible

_NAME = r"%?([\w.\-]++)"
_MODULE = re.compile(r"\s*HloModule\b[ \t]*[^\s,]*")
_TABLES = re.compile(r"(?:\s*(?:FileNames|FunctionNames|FileLocations|StackFrames)\b(?:\s*\d+ [^\n]*)*+)*+")
_COMPUTATION = re.compile(rf"\s*(ENTRY\s+)?{_NAME}\s*(?=[({{])")
_HEAD = re.compile(rf"\s*(ROOT\s+)?{_NAME}\s*=")
_ARRAY = re.compile(r"\s*+(\w++)\[([^\[\]\n]*+)\](?:\s*\{([\d, ]*+)(:[^{}\n]*+)?\})?")
_DIMENSION = re.compile(r"\s*(?:(?:<=)?\s*(-?[0-9]{1,40})|\?)\s*")
_PLAIN_SIZES = re.compile(r"[0-9]{1,40}(?:,[0-9]{1,40})*+")
_OPCODE = re.compile(r"\s*([a-z][\w-]*)\s*(?=\()")
_OPERAND = re.compile(rf"\w++\[[^\]]*+\](?:\{{[^}}]*+\}})?|b\(|{_NAME}")
_KEY = re.compile(r"\s*,\s*([\w-]+)\s*=\s*")
_FLAT = rf'(?:[^(){{}}\[\]"\n]++|{STRING})*+'
_FLAT_VALUE = re.compile(rf'(?:[^\s,(){{}}\[\]"]++|{STRING}|\{{{_FLAT}\}}|(?<=[\])]) (?=\{{))*+')
_FLAT_OPERANDS = re.compile(rf"\({_FLAT}\)")
_OPENER = re.compile(r"[({\[]")
_OPEN_BUFFER = re.compile(r"\s*b\(")
_MEMORY_SPACE = re.compile(r"S\(([0-9]{1,9})\)")
_HOST_MEMORY_SPACE = 5
_PLAIN_SIGNATURE = re.compile(r"\([\w.:,\[\] -]*+\) -> \w++\[[0-9,]*+\](?= \{\n)")
_ARROW = re.compile(r"\s*->")
_NEXT_INSTRUCTION = re.compile(rf"\n[ \t]*+(?:ROOT\s+)?{_NAME} = \(*\w+\[")
_NEXT_COMPUTATION = re.compile(rf"\s*\Z|{_COMPUTATION.pattern}")
_IS_SYNC = re.compile(r'is_sync\\?"\s*:\s*true')  # the GPU compiler's mark on a pair with no work between
_OP_NAME = re.compile(rf"op_name=({STRING})")
_CALLEE = re.compile(_NAME)
_AN_INSTRUCTION = "an instruction, such as `x = f32[8] add(a, b)`"
_WITH_A_LITERAL = ("parameter", "constant")
_DONATION = re.compile(r"(?:\{([\d, ]*)\}\s*:\s*)?\(\s*(\d{1,9})\s*,\s*\{([\d, ]*)\}")
_WINDOW_FIELD = re.compile(r"(\w+)=([^\s}]+)")
# An instruction that makes one array, on a line of its own: its name, type, opcode and operands, and then its
# attributes before, in and after its metadata.
_ONE_LINE = re.compile(
    rf"\s*+(ROOT )?{_NAME} = (\w++\[[^\]\n]*+\](?:\{{[^{{}}\n]*+\}})?) ([a-z][\w-]*+)\(([^()\n\"]*+)\)"
    rf'((?:[^"\n,]++|,(?! metadata=)|{STRING})*+)(?:, metadata=\{{({_FLAT})\}}([^\n]*+))?(?=\n\s*+[^,\s])',
    re.ASCII,  # is quicker, and a name with other letters is then read as any unusual line is
)

# The attributes that name computations, in the order that `Instruction.called` has them.
_CALLING = (
    "condition body true_computation false_computation branch_computations select scatter to_apply calls "
    "called_computations"
).split()


def parse(text: str) -> Program:
    return _Reader(text).program()


class _Reader:
    def __init__(self, text: str) -> None:
        self.scanner = Scanner(text, brackets="([{")
        self.computations: dict[str, Computation] = {}
        self._earlier: dict[tuple[str, ...], Instruction] = {}
        """Instructions by their opcode and attributes. These repeat, so most lines needn't be parsed again."""

    def program(self) -> Program:
        scanner = self.scanner
        computations = self.computations
        entry = None
        header = _attributes(scanner) if scanner.take(_MODULE) else {}
        while not (scanner.take(_TABLES) and scanner.at_end() and computations):
            if computations and scanner.sees(_MODULE):
                raise scanner.error("one module in a file")
            head = scanner.expect(_COMPUTATION, "a computation, such as `ENTRY main {`")
            if head[2] in computations:
                raise scanner.error("a computation with a name that isn't in use", head.start(2))
            if head[1] and entry:
                raise scanner.error("one ENTRY computation", head.start())
            computations[head[2]] = self._computation(head[2])
            entry = head[2] if head[1] else entry
        if entry is None and ("entry_computation_layout" in header or "is_scheduled" in header):
            raise scanner.error("the ENTRY computation")
        entry = entry or next(reversed(computations))
        _read_donations(computations[entry], header)
        replicas, partitions = (
            next(iter(integers(header.get(key, ""))), None) for key in ("replica_count", "num_partitions")
        )
        is_compiled = header.get("is_scheduled") == "true"
        return Program("HLO", scanner.text, {entry: computations[entry]}, replicas, partitions, is_compiled)

    def _computation(self, name: str) -> Computation:
        scanner = self.scanner
        if not scanner.take(_PLAIN_SIGNATURE) and scanner.sees(OPEN_PAREN):  # it repeats what the instructions say
            scanner.group()
            scanner.expect(_ARROW, "'->' and the result's shape")
            _type(scanner)
        scanner.expect(OPEN_BRACE, "'{'")
        defined: dict[str, Use] = {}
        root = None
        while (line := _ONE_LINE.match(scanner.text, scanner.at)) or not (defined and scanner.take(CLOSE_BRACE)):
            head = line or scanner.expect(_HEAD, f"{_AN_INSTRUCTION} or '}}'" if defined else _AN_INSTRUCTION)
            if (defines := head[2]) in defined:
                raise scanner.error("a name that isn't in use", head.start(2))
            defined[defines] = Use(self._one_line(line, defined) if line else self._instruction(head, defined))
            root = defines if head[1] else root
        _attributes(scanner)
        instructions = [use.source for use in defined.values()]
        parameters = [instruction for instruction in instructions if instruction.opcode == "parameter"]
        parameters.sort(key=lambda parameter: integers(parameter.attributes["literal"]))
        return Computation(name, parameters, instructions, [defined[root] if root else Use(instructions[-1])])

    def _one_line(self, line: re.Match[str], defined: dict[str, Use]) -> Instruction:
        scanner = self.scanner
        _, name, type_text, op, inside, before, metadata, after = line.groups("")
        key = (op, before, after, inside if op == "constant" else "")
        if (earlier := self._earlier.get(key)) is None or (type_ := _array_from_text(type_text)) is None:
            scanner.at = line.start(3)
            instruction = self._instruction(line, defined)
            if scanner.at == line.end() and op == instruction.opcode:
                self._earlier[key] = instruction
            return instruction
        operands = [] if op in _WITH_A_LITERAL else self._operands(inside, line.start(5), defined)
        attributes = earlier.attributes | {"literal": inside} if op == "parameter" else earlier.attributes
        number = scanner.line(line.start(2))
        path = _path(metadata) if metadata else ""
        scanner.at = line.end()
        instruction = Instruction(name, op, op, number, type_, operands, attributes, earlier.called, path)
        if op == "get-tuple-element":
            instruction.select_element()
        return instruction

    def _instruction(self, head: re.Match[str], defined: dict[str, Use]) -> Instruction:
        scanner = self.scanner
        line, type_ = scanner.line(head.start(2)), _type(scanner)
        opcode = scanner.expect(_OPCODE, "an opcode and its operands in parentheses")[1]
        start = scanner.at
        inside = (flat[0] if (flat := scanner.take(_FLAT_OPERANDS)) else _group(scanner))[1:-1]
        attributes = _attributes(scanner)
        instruction = Instruction(head[2], opcode, opcode, line, type_, attributes=attributes)

        if opcode in _WITH_A_LITERAL:
            attributes["literal"] = inside
        else:
            instruction.operands = self._operands(inside, start + 1, defined)
        if not attributes.keys().isdisjoint(_CALLING):
            for name in [name for key in _CALLING for name in _CALLEE.findall(attributes.get(key, ""))]:
                if name not in self.computations:
                    raise instruction.error(f"expected the name of an earlier computation, but found {name!r}")
                instruction.called.append(self.computations[name])
        if "metadata" in attributes:
            instruction.path = _path(attributes.pop("metadata"))
        if "window" in attributes:
            attributes.update(_WINDOW_FIELD.findall(attributes.pop("window")))
        _normalise(instruction)
        return instruction

    def _operands(self, inside: str, start: int, defined: dict[str, Use]) -> list[Use]:
        usual = []
        for name in inside.removeprefix("%").split(", %"):  # as they stand without their types
            if (use := defined.get(name)) is None:
                break
            usual.append(use)
        else:
            return usual
        try:
            return [defined[name] for name in _OPERAND.findall(inside) if name]
        except KeyError as missing:
            at = next(found.start() for found in _OPERAND.finditer(inside) if found[1] == missing.args[0])
            raise self.scanner.error("the name of an earlier instruction", start + at) from None


def _read_donations(entry: Computation, header: dict[str, str]) -> None:
    """`{1}: (0, {2})` says that result 1 takes the memory of element 2 of parameter 0. A donor names no result."""
    for donation in _DONATION.finditer(header.get("buffer_donor", "") + header.get("input_output_alias", "")):
        result_path, number, path = donation.groups()
        if int(number) < len(entry.parameters) and (argument := entry.parameters[int(number)].element(integers(path))):
            result = None if result_path is None else entry.results[0].source.element(integers(result_path))
            entry.donated[argument] = (result.span().start or 0) if result else None


def _path(metadata: str) -> str:
    if metadata.startswith('op_name="') and "\\" not in metadata:
        return metadata.split('"', 2)[1]
    return named[1][1:-1].replace("\\", "") if (named := _OP_NAME.search(metadata)) else ""


def _normalise(instruction: Instruction) -> None:
    """An asynchronous op does its work where it starts, and has there the type of what it will give."""
    opcode, type_ = instruction.opcode, instruction.type
    if opcode == "get-tuple-element":
        instruction.select_element()
    elif opcode.endswith("-start"):
        instruction.opcode = "call" if opcode == "async-start" else opcode.removesuffix("-start")
        if not _IS_SYNC.search(instruction.attributes.get("backend_config", "")):
            for started in [instruction, *(inner for called in instruction.called for inner in called.instructions)]:
                started.attributes = {**started.attributes, "is_asynchronous": "true"}
        if opcode != "all-reduce-start":
            if not isinstance(type_, list) or len(type_) < 2:
                raise instruction.error("expected a tuple of its operands and its result")
            instruction.type = type_[0 if opcode == "copy-start" else 1]
    elif opcode.endswith(("-done", "-update")):
        instruction.opcode, instruction.called = "async-done", []
        if opcode.endswith("-update") and instruction.operands:
            instruction.type = instruction.operands[0].source.type


def _attributes(scanner: Scanner) -> dict[str, str]:
    attributes = {}
    while key := scanner.take(_KEY):
        start = scanner.at
        while scanner.take(_FLAT_VALUE) and scanner.sees(_OPENER):
            _group(scanner)
        if scanner.at == start:
            raise scanner.error(f"a value for {key[1]}")
        attributes[key[1]] = scanner.text[start : scanner.at]
    return attributes


def _group(scanner: Scanner) -> str:
    """A bracket that runs on into other instructions, or takes the computation's own `}`, was left open."""
    start, text = scanner.at, scanner.group()
    if "\n" in text and (_NEXT_INSTRUCTION.search(text) or (text.endswith("\n}") and scanner.sees(_NEXT_COMPUTATION))):
        raise scanner.unclosed(start)
    return text


def _type(scanner: Scanner, depth: int = 0) -> Type:
    if found := scanner.take(_ARRAY):
        if isinstance(array := _array(*found.groups("")), str):
            raise scanner.error(array, found.start())
        return array
    if depth > limits.NESTING:
        raise scanner.error(f"tuples nested at most {limits.NESTING} deep")
    if scanner.take(_OPEN_BUFFER):  # an array that custom calls may overwrite
        buffer = _type(scanner, depth + 1)
        scanner.expect(CLOSE_PAREN, "')'")
        return buffer
    scanner.expect(OPEN_PAREN, "a shape, such as f32[8,16]")
    parts: list[Type] = []
    while not scanner.take(CLOSE_PAREN):
        if parts:
            scanner.expect(COMMA, "',' or ')'")
        parts.append(_type(scanner, depth + 1))
    return parts


@lru_cache(maxsize=4096)
def _array_from_text(text: str) -> Array | None:
    found = _ARRAY.fullmatch(text)
    array = _array(*found.groups("")) if found else None
    return array if isinstance(array, Array) else None


@lru_cache(maxsize=4096)
def _array(element: str, sizes: str, minor_to_major: str, layout: str) -> Array | str:
    """The array, or else what was expected of it."""
    if not (dtype := dtype_named(element.lower())) or (dims := _dims(sizes)) is None:
        return "a shape with a known element type and whole sizes, such as f32[8,16]"
    if problem := impossible(dims):
        return f"a possible shape (this one has {problem})"
    if (order := _order(minor_to_major, len(dims))) == ():
        return "a shape whose layout lists each of its axes once"
    if not layout:
        return Array(dtype, dims, order, bounded="<=" in sizes)
    space = _memory_space(layout, is_scalar=set(dims) <= {1})
    return Array(dtype, dims, order, bounded="<=" in sizes, is_tiled="T(" in layout, memory_space=space)


def _memory_space(layout: str, *, is_scalar: bool) -> MemorySpace:
    """A TPU, whose layouts are tiled, numbers the memories on its chip. A GPU only numbers parts of its own memory.

    Older dumps from TPUs give the host's number to the memory for scalars.
    """
    number = int(found[1]) if (found := _MEMORY_SPACE.search(layout)) else 0
    if number == _HOST_MEMORY_SPACE and not is_scalar:
        return "host"
    return "on_chip" if number and "T(" in layout else "device"


def _dims(sizes: str) -> tuple[int | None, ...] | None:
    if _PLAIN_SIZES.fullmatch(sizes):
        return tuple(map(int, sizes.split(",")))
    found = [_DIMENSION.fullmatch(size) for size in sizes.split(",")] if sizes.strip() else []
    return tuple(int(size[1]) if size[1] else None for size in found if size) if all(found) else None


@lru_cache(maxsize=256)
def _order(minor_to_major: str, rank: int) -> tuple[int, ...] | None:
    """As `Array.order`. Empty if it is no order of the axes."""
    order = integers(minor_to_major)[::-1]
    natural = list(range(rank))
    if not order or order == natural:
        return None
    return tuple(order) if sorted(order) == natural else ()
