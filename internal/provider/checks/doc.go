// Package checks tests `gorxe run --check` with C programs: the examples of docs/check-rules.md,
// and the stock RDMA tools. The tests need the build tag "programs"; .ci/steps/check runs them.
package checks
