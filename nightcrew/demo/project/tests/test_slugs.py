import unittest

from textkit.slugs import slugify


class SlugsTest(unittest.TestCase):
    def test_joins_words(self):
        self.assertEqual(slugify("Good Night, Crew!"), "good-night-crew")
