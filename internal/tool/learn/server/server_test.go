package server

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHandler(t *testing.T) {
	tooMany := ""
	for number := range 33 {
		tooMany += fmt.Sprint("drop:", number+1, ",")
	}
	for address, want := range map[string]struct {
		status int
		text   string
	}{
		"http://localhost/":                                {http.StatusOK, "<h1>What RDMA is for"},
		"http://127.0.0.1:1/loss":                          {http.StatusOK, "NAK (sequence error)"},
		"http://127.0.0.1:1/5":                             {http.StatusOK, "NAK (sequence error)"},
		"http://127.0.0.1:1/loss?faults=&mtu=4096":         {http.StatusOK, ">4000 B<"},
		"http://127.0.0.1:1/lab":                           {http.StatusOK, "examples/responder"},
		"http://127.0.0.1:1/nothing":                       {http.StatusNotFound, "choose from rdma, packet, states"},
		"http://127.0.0.1:1/loss/":                         {http.StatusOK, "NAK (sequence error)"},
		"http://127.0.0.1:1/?lesson=loss&faults=&mtu=4096": {http.StatusOK, ">4000 B<"},
		"http://127.0.0.1:1/?lesson=analyze":               {http.StatusNotFound, "gorxe analyze --html"},
		"http://127.0.0.1:1/lab?file=files.go":             {http.StatusNotFound, "it has README.md"},
		"http://127.0.0.1:1/course.js":                     {http.StatusOK, "function enterPage"},
		"http://127.0.0.1:1/loss/more":                     {http.StatusNotFound, `no lesson "loss/more"`},
		"http://127.0.0.1:1/loss?mut=512":                  {http.StatusOK, `no setting "mut"; it has mtu, timeout, faults`},
		"http://127.0.0.1:1/loss?mtu=1500":                 {http.StatusBadRequest, "one of 256, 512, 1024, 2048, 4096"},
		"http://127.0.0.1:1/loss?mtu=512&mtu=256":          {http.StatusBadRequest, "given 2 times"},
		"http://127.0.0.1:1/loss?mtu=%zz":                  {http.StatusBadRequest, "write settings as in"},
		"http://127.0.0.1:1/loss?from=mut%3D1":             {http.StatusBadRequest, `no setting "mut"`},
		"http://127.0.0.1:1/loss?save=pdf":                 {http.StatusBadRequest, "html or pcap"},
		"http://127.0.0.1:1/loss?faults=burn:1":            {http.StatusBadRequest, "as in drop:2"},
		"http://127.0.0.1:1/loss?faults=drop:1,corrupt:1":  {http.StatusBadRequest, "two for packet 1"},
		"http://127.0.0.1:1/capture?faults=drop:1":         {http.StatusOK, "it has answer"},
		"http://127.0.0.1:1/loss?faults=" + tooMany:        {http.StatusBadRequest, "32 faults at most"},
		"http://example.com/loss":                          {http.StatusForbidden, "localhost"},
	} {
		reply := httptest.NewRecorder()
		Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, address, nil))
		require.Equal(t, want.status, reply.Code, address)
		require.Contains(t, html.UnescapeString(reply.Body.String()), want.text, address)
	}
}
