// Package lab helps the tests in interop/, which lab/interop runs as root inside
// the lab's network namespace, on one link with a guest that has kernel rxe.
// It is built only with the tag "interop".
//
// There is one guest and one port 4791 on each address, so tests take turns:
// none calls t.Parallel. Whatever a helper starts or changes ends with the test.
package lab
