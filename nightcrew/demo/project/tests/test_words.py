import unittest

from textkit.words import count_words


class WordsTest(unittest.TestCase):
    def test_counts_words(self):
        self.assertEqual(count_words("good night crew"), 3)
