"""A copy of a Python server as its next release might be: with one name changed, in every place that means it.

Replacing the word would not do, since `close` or `config` also name other things. So the name's owner is marked, and
each `x.name` asks at run time whether `x` is that owner.
"""

import ast
import py_compile
import shutil
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

_MARK = "_is_renamed_ = True"
_RENAMED_MODULE = """
class on:
    def __init__(self, target):
        try:
            type(target).__getattribute__(target, "_is_renamed_")  # `hasattr` would run a __getattr__
            object.__setattr__(self, "parts", (target, {new!r}))
        except AttributeError:
            object.__setattr__(self, "parts", (target, {old!r}))

    def __getattribute__(self, _):
        return getattr(*object.__getattribute__(self, "parts"))

    def __setattr__(self, _, value):
        setattr(*object.__getattribute__(self, "parts"), value)

    def __delattr__(self, _):
        delattr(*object.__getattribute__(self, "parts"))
"""


def copy_with_rename(packages, name, folder):
    """`packages` are folders. `name` is as in RELIED_ON, such as `uvicorn.server:Server.should_exit`."""
    module, _, path = name.partition(":")
    *owners, old = path.split(".")
    if not owners:
        renamer = _ModuleAttribute(module, old)
    elif owners[-1].lstrip("_")[0].isupper():
        renamer = _ClassAttribute(module, old, _family(owners[-1], packages))
    else:
        renamer = _Parameter(module, old, owners[-1])
    (folder / "renamed.py").write_text(_RENAMED_MODULE.format(old=old, new=renamer.new))
    for package in packages:
        shutil.copytree(package, folder / package.name, copy_function=lambda real, link: Path(link).symlink_to(real))
        for source, text in _sources(package).items():
            if old in text:
                _rewrite(renamer, source.relative_to(package.parent), text, folder)


def _rewrite(renamer, relative, text, folder):
    renamer.package = ".".join(relative.parent.parts)
    renamer.is_in_owner = ".".join(relative.with_suffix("").parts).removesuffix(".__init__") == renamer.module
    tree = ast.parse(text)
    before = ast.dump(tree)
    if ast.dump(renamer.visit(tree)) != before:
        copy = folder / relative
        for link in [copy, *copy.parent.glob(f"__pycache__/{copy.stem}.*")]:
            link.unlink()
        copy.write_text(ast.unparse(tree))
        py_compile.compile(copy, doraise=True)


@cache
def _sources(package):
    return {path: path.read_text() for path in package.rglob("*.py") if "test" not in path.relative_to(package).parts}


@cache
def _bases(package):
    """The name of each class, paired with that of each of its bases."""
    nodes = (node for text in _sources(package).values() for node in ast.walk(ast.parse(text)))
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    own = {node.name for node in classes}
    return own, {(node.name, _last_word(base)) for node in classes for base in node.bases}


def _family(owner, packages):
    """The classes in these packages that are related to `owner` by inheritance."""
    own = {name for package in packages for name in _bases(package)[0]}
    links = [{*pair} for package in packages for pair in _bases(package)[1] if pair[1] in own]
    family = {owner}
    while more := {name for link in links if link & family for name in link} - family:
        family |= more
    return family


def _last_word(node):
    """`Worker` for `base.Worker[T]`."""
    return ast.unparse(node).partition("[")[0].rpartition(".")[2]


class _Renamer(ast.NodeTransformer):
    def __init__(self, module, old):
        self.module, self.old, self.new = module, old, f"{old}_renamed"
        self.package = self.is_in_owner = None  # of the file that is being visited

    def rename(self, node, field):
        if getattr(node, field, None) == self.old:
            setattr(node, field, self.new)


class _Attribute(_Renamer):
    def visit_Attribute(self, node):
        self.generic_visit(node)
        if node.attr == self.old:
            node.value, node.attr = self._asking(node.value), self.new
        return node

    def visit_Call(self, node):
        self.generic_visit(node)
        if _last_word(node.func) in ("getattr", "hasattr", "setattr") and ast.unparse(node.args[1]) == repr(self.old):
            node.args[0] = self._asking(node.args[0])
        return node

    @staticmethod
    def _asking(target):
        return ast.Call(ast.parse("__import__('renamed').on", mode="eval").body, [target], [])


class _ModuleAttribute(_Attribute):
    def visit_Module(self, node):
        self.generic_visit(node)
        if self.is_in_owner:
            for inner in ast.walk(node):
                self.rename(inner, "id")
                if isinstance(inner, ast.alias) and (inner.asname or inner.name) == self.old:
                    inner.asname = self.new
            for statement in node.body:
                self.rename(statement, "name")
            node.body += ast.parse(_MARK).body
        return node

    def visit_ImportFrom(self, node):
        if resolve_name("." * node.level + (node.module or ""), self.package) == self.module:
            for alias in node.names:
                if alias.name == self.old:
                    alias.name, alias.asname = self.new, alias.asname or self.old
        return node


class _ClassAttribute(_Attribute):
    def __init__(self, module, old, family):
        super().__init__(module, old)
        self._family = family

    def visit_ClassDef(self, node):
        self.generic_visit(node)
        if node.name in self._family:
            for statement in node.body:
                self.rename(statement, "name")
                # A method's body is another scope, but its decorators, such as `@name.setter`, are in this one.
                for part in getattr(statement, "decorator_list", [statement]):
                    for inner in ast.walk(part):
                        self.rename(inner, "id")
                        self.rename(inner, "value")  # in __slots__
            node.body += ast.parse(_MARK).body
        return node


class _Parameter(_Renamer):
    def __init__(self, module, old, function):
        super().__init__(module, old)
        self._function = function
        self._passed_functions = set()

    def visit_FunctionDef(self, node):
        # The function's own module may pass it to a helper, which calls it by the name of a parameter.
        self._passed_functions = {argument.arg for argument in node.args.args} if self.is_in_owner else set()
        if self.is_in_owner and node.name == self._function:
            for inner in ast.walk(node):
                self.rename(inner, "arg" if isinstance(inner, ast.arg) else "id")
        return self.generic_visit(node)

    def visit_AsyncFunctionDef(self, node):
        return self.visit_FunctionDef(node)

    def visit_Call(self, node):
        callee = node.args[0] if _last_word(node.func) == "partial" else node.func
        if _last_word(callee) == self._function or ast.unparse(callee) in self._passed_functions:
            for keyword in node.keywords:
                self.rename(keyword, "arg")
        return self.generic_visit(node)
