import pytest

import udclib
from udclib.cli import main
from udclib.zoo.cameras import CAMERAS


def test_models_names_a_camera_for_every_checkpoint_and_says_which_were_tried(capsys):
    named = {checkpoint for camera in CAMERAS for checkpoint in camera.checkpoints}
    assert named == set(udclib.list_pretrained())
    with pytest.raises(SystemExit):
        main(["models"])
    lines = {line.split("  ")[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "dreudc-zfold3    yes" in lines["Samsung Galaxy Z Fold3 5G"]
    assert "dreudc-blind     not tried" in lines["Xiaomi MIX 4"]
