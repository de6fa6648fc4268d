"""The HTP of a real Snapdragon, over adb."""

import posixpath
from fnmatch import filter as matching
from functools import cached_property

from graphfit.runtimes import MissingToolchainError
from graphfit.runtimes.android import AndroidToolchain
from graphfit.targets.qualcomm.chips import chip_of, settings_of
from graphfit.targets.qualcomm.worker import for_real_chip

PLUGIN, DELEGATE = "libonnxruntime_providers_qnn.so", "libQnnTFLiteDelegate.so"
#: The delegate takes a power mode by its number.
MODES = ("default", "sustained_high_performance", "burst", "high_performance", "power_saver")


class Snapdragon(AndroidToolchain):
    @cached_property
    def libraries(self) -> dict[str, str]:
        return self.adb.files_in(self.library_folders)

    def require(self, *others: str) -> str:
        """Raise unless the HTP's libraries are there, and `others`. Returns the folder of the DSP's own."""
        chip = chip_of(self.system)
        version = settings_of(chip).get("htp_arch", "*")
        skel = f"libQnnHtpV{version}Skel.so"
        needed = (
            *others,
            "libQnnHtp.so",
            "libQnnSystem.so",
            "libQnnHtpPrepare.so",
            f"libQnnHtpV{version}Stub.so",
            skel,
        )
        if missing := [name for name in needed if not matching(self.libraries, name)]:
            raise MissingToolchainError(
                f"{self.device} ({chip or 'an unknown chip'}) lacks {', '.join(missing)}: adb push them to "
                f"{self.library_folders[0]}/. Qualcomm's SDK (QAIRT) has the Skel in "
                f"lib/hexagon-v{version}/unsigned, and the rest in lib/aarch64-android"
            )
        return posixpath.dirname(self.libraries[matching(self.libraries, skel)[0]])


class ProviderPhone(Snapdragon):
    def _connect(self, location: str | None) -> None:
        super()._connect(location)
        backend = self.options.get("backend_type") or self.options.get("backend_path", "htp")
        if "htp" in backend.casefold():
            self.require()
        if PLUGIN in self.libraries:
            self.options.setdefault("library", self.libraries[PLUGIN])

    def provider_settings(self, given: dict[str, str], strict: bool) -> list[str]:
        backend = {} if "backend_path" in given else {"backend_type": "htp"}
        return super().provider_settings({**backend, **for_real_chip(given)}, strict)


class DelegatePhone(Snapdragon):
    """Through Qualcomm's delegate, which benchmark_model can load, unlike LiteRT's plug-in."""

    def _connect(self, location: str | None) -> None:
        super()._connect(location)
        skel_folder = self.require(DELEGATE)
        mode = self.options.get("htp_performance_mode", "burst")
        self.options = {
            "path": self.libraries[DELEGATE],
            "backend_type": "htp",
            "library_path": self.libraries["libQnnHtp.so"],
            "skel_library_dir": skel_folder,
            "htp_precision": "1",  # Takes float16 too.
            **self.options,
            "htp_performance_mode": str(MODES.index(mode)) if mode in MODES else mode,
        }

    def delegate_settings(self, given: dict[str, str]) -> dict[str, str]:
        return for_real_chip(given)

    def warnings(self) -> list[str]:
        other = "the profile is of LiteRT's plug-in, and this is Qualcomm's delegate: support may differ"
        return [*super().warnings(), other]
