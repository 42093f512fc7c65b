package learn

import (
	"github.com/gorxe/gorxe/internal/draw/ladder"
)

const labTitle = "Lab: write your own responder"

func labPage() *ladder.Page {
	return &ladder.Page{Title: labTitle, Glossary: glossary(), Above: []ladder.Block{{
		Paragraphs: []string{
			"You now know enough to be the adapter. A responder is a program that reads UDP datagrams, stores or fetches bytes, and " +
				"answers. The lab builds one in stages, in any language, and “gorxe conform” grades each stage with the cases that it " +
				"puts to real devices.",
			"It needs Linux, Python 3, the gorxe command and a copy of gorxe's source, but no RDMA hardware and no root. The folder " +
				"examples/responder has the instructions, a skeleton in Python and a solution.",
		},
		Items: []string{
			"Stage 1: answer a WRITE with your first ACK.",
			"Stage 2: store the WRITE's bytes, and give them back to a READ.",
			"Stage 3: do both for messages of several packets.",
			"Stage 4: drop packets that are damaged or are not for you.",
			"Stage 5: survive loss, with a NAK for a gap and an answer for a duplicate.",
			"Stage 6: refuse a request with a wrong key or range.",
		},
		Listing: "cd examples/responder\ncp skeleton.py mine.py\n./grade.py --stage 1 python3 mine.py\n",
	}}}
}
