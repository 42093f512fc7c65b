// Package programs tests `gorxe run` with real programs: compiled in many ways, and
// started under debuggers, in sandboxes and as other users. The tests need root and
// the build tag "programs"; .ci/steps/run installs what they use and runs them.
package programs
