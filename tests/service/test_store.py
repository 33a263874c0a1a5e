import shutil

import msgspec
import pytest

from orbitrt import OrbitrtError
from orbitrt.runtime.bundle import Bundle
from orbitrt.service.store import Store


def test_with_both_copies_damaged_the_users_folder_is_the_third(own_bundle, tmp_path):
    store = Store(tmp_path / "kept", own_bundle)
    bundle = store.install()

    def damage(pattern):
        for path in (tmp_path / "kept" / bundle).glob(f"[ab]/{pattern}"):
            path.write_bytes(b"?")
        return store.scrub(bundle, uncached=True)

    assert (
        len(damage("manifest.json").repaired) == 2 and Bundle.open(store.path(bundle)).id == bundle
    )
    assert damage("engines/*").rebuilding and not [*store.path(bundle).glob("engines/*")]
    shutil.rmtree(own_bundle)
    assert damage("golden/frames.npz").lost == [f"{bundle}/golden/frames.npz"]


def test_only_the_last_two_bundles_are_kept_and_none_names_a_file_outside(own_bundle, tmp_path):
    store, manifest, ids = (
        Store(tmp_path / "kept", own_bundle),
        Bundle.open(own_bundle).manifest,
        [],
    )
    for name in "abc":
        Bundle.write(own_bundle, msgspec.structs.replace(manifest, created_by=name), {})
        ids.append(store.install())
        store.promote(ids[-1])
    assert Store(tmp_path / "kept", own_bundle).proven == ids[:0:-1]
    assert [store.path(each).exists() for each in ids] == [False, True, True]
    outside = {"../bundle/golden/frames.npz": manifest.files["golden/frames.npz"]}
    Bundle.write(own_bundle, msgspec.structs.replace(manifest, files=outside), {})
    with pytest.raises(OrbitrtError, match="outside the bundle"):
        store.install()
