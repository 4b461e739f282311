"""What a cluster's engine puts into the store at submission."""

from stepwell.spec import Spec
from stepwell.spec.builtins import is_on_hub
from stepwell.spec.loading import with_changes
from stepwell.storage import Store


def with_kept_backbone(spec: Spec, store: Store, dry_run: bool = False) -> Spec:
    """The spec with its pretrained model in the store, so that no node needs the Hub."""
    from stepwell.training.networks import backbones

    name = spec.backbone or ""
    with backbones.fetch_backbone(name, store) as files:
        if not dry_run:
            files.upload_to(store)
    kept = f"{name.partition('@')[0]}@{files.revision}" if is_on_hub(name) else store.uri(files.key)
    return with_changes(spec, {"train.model": f"hf:{kept}"})
