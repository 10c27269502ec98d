"""An import-linter contract: no module imports itself through others.

The built-in contract for siblings does not see a cycle through a package's `__init__.py`.
"""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, fields, output


class NoCycles(Contract):
    """Lazy and type-only imports count. The modules of the package `exempt` are left out."""

    exempt = fields.StringField()

    def check(self, graph, verbose):
        modules = {name for name in graph.modules if not name.startswith(f"{self.exempt}.")}
        imports = {name: graph.find_modules_directly_imported_by(name) - {name} for name in modules}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(reversed(check.metadata["cycle"])))
