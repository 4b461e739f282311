from stepwell.engines.kubeflow.katib.objects import with_digest


def test_an_images_digest_is_that_of_the_container_which_ran_it():
    containers = [{"name": "side", "image": "proxy"}, {"name": "main", "image": "lab/app:1"}]
    statuses = [{"name": "side", "imageID": "proxy@sha256:0"}]
    statuses.append({"name": "main", "imageID": "docker-pullable://lab/app@sha256:1"})
    waiting = {"spec": {"containers": containers}, "status": {}}
    pods = [waiting, waiting | {"status": {"containerStatuses": statuses}}]
    found = [with_digest(image, pods) for image in ("lab/app:1", "lab/app:2")]
    assert found == ["lab/app:1@sha256:1", "lab/app:2"]
