// Package spelling words messages: it suggests a word for one that a user has mistyped, and counts nouns.
package spelling

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Suggest names the choice that word is near to, or else lists the choices.
func Suggest(word string, choices []string) string {
	if len(choices) == 0 {
		return "none has been named yet"
	}
	word = word[:min(len(word), 40)]
	nearest := slices.MinFunc(choices, func(a, b string) int { return cmp.Compare(editDistance(word, a), editDistance(word, b)) })
	if editDistance(word, nearest) <= max(1, (len(word)+2)/3) {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	const most = 24
	if len(choices) > most {
		choices = append(choices[:most:most], "...")
	}
	return "choose from " + strings.Join(choices, ", ")
}

// editDistance counts the bytes to insert, delete, replace or exchange with a neighbour to make b of a.
func editDistance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-2][j-2], d[i-1][j], d[i][j-1])
			default:
				d[i][j] = 1 + min(d[i-1][j-1], d[i-1][j], d[i][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}

// Count returns a number with its noun, as in "1 packet" and "2 retries".
func Count[N ~int | ~int64 | ~uint8 | ~uint32 | ~uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	if stem, ok := strings.CutSuffix(noun, "ry"); ok {
		return fmt.Sprintf("%d %sries", n, stem)
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
