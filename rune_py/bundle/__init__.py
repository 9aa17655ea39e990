"""An artifact that passes gives a bundle: a folder that runs with no toolchain."""

from rune_py.bundle.create import Bundle, BundleRejectedError, create_bundle
from rune_py.bundle.manifest import Manifest, read_manifest
from rune_py.bundle.verify import audit_bundle

__all__ = [
    "Bundle",
    "BundleRejectedError",
    "Manifest",
    "audit_bundle",
    "create_bundle",
    "read_manifest",
]
