"""NNAPI under onnxruntime_perf_test, which takes its flags by name alone."""

from graphfit.runtimes.android import AndroidToolchain


class NnapiPhone(AndroidToolchain):
    def provider_settings(self, given: dict[str, str], strict: bool) -> list[str]:
        wanted = [key for key, value in given.items() if value.casefold() in ("1", "true")]
        return list(dict.fromkeys(wanted + ["NNAPI_FLAG_CPU_DISABLED"] * strict))
