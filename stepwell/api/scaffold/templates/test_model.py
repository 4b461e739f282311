"""A check that needs no data, for every push: python -m unittest"""

import unittest
from pathlib import Path
from types import SimpleNamespace

import torch
from stepwell.spec import load_spec

from model import build


class ModelTest(unittest.TestCase):
    def setUp(self):
        self.params = load_spec(Path(__file__).parent).train.params

    def test_a_table(self):
        model = build(self.params, SimpleNamespace(inputs=5, outputs=1, task="regression"))
        self.assertEqual(model(torch.randn(4, 5)).shape, (4, 1))

    def test_images(self):
        data = SimpleNamespace(inputs=(3, 32, 32), outputs=10, task="classification")
        model = build(self.params, data)
        self.assertEqual(model(torch.randn(4, 3, 32, 32)).shape, (4, 10))
