"""NNAPI, as a way to deploy."""

from graphfit.benchmarking.routes import ROUTES, Route

ROUTES.add(
    "NNAPI",
    Route(
        lambda runtime: "nnapi" in f"{runtime.adapter} {dict(runtime.options)}".casefold(),
        "NNAPI is deprecated from Android 15; for a known chip, measure its vendor's SDK too.",
    ),
)
