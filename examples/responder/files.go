// Package responder holds the files of the lab, so that the course can offer
// them to a student who has no copy of gorxe's source. The lab itself is in Python.
package responder

import "embed"

// Files are the instructions, the grader, the skeleton and the solution.
//
//go:embed README.md grade.py skeleton.py solution.py wire.py
var Files embed.FS
