"""Imports of packages that jbels does not install by itself."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import a module, or say how to install the extra that brings it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise ModuleNotFoundError(
            f"this needs {package}: run pip install '.[{extra}]' in a clone of jbels, "
            f"or pip install {'scikit-learn' if package == 'sklearn' else package}",
            name=package,
        ) from None
    except Exception as error:
        if package != "capymoa":
            raise
        raise ImportError(
            f"CapyMOA needs Java: install a JDK, or point JAVA_HOME to one ({error})"
        ) from None
