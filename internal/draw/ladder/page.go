package ladder

import (
	"cmp"
	"html/template"

	"github.com/gorxe/gorxe/internal/draw/anatomy"
)

// A Page is a ladder, with text around it, as one HTML file.
type Page struct {
	Title  string
	Menu   []Link
	Above  []Block
	Ladder Ladder
	Below  []Block

	Glossary []Term // explained wherever the page uses them
	StateKey []Term // what the rows of Detail.State mean

	// Address, if set, replaces the one in the browser's bar.
	Address string
	// Scripts are files beside the page, which it loads. Without them it needs nothing else.
	Scripts []string
}

// A Block is a part of the page's text. It shows those of its fields that are set, in this order.
type Block struct {
	ID    string
	Boxed bool
	Tone  Tone // of the box

	Title      string
	Paragraphs []string
	Items      []string
	Terms      []Term
	Entries    []Entry
	Unfolded   int           // if not 0, further entries are hidden until they are asked for
	Table      [][]string    // its first row has the headings; in a narrow window each other row becomes a paragraph
	Listing    string        // code, or other text whose lines must not wrap
	Figure     template.HTML // SVG or HTML in the classes of page.css; it is not escaped
	Hint       string        // hidden until it is asked for
	Form       *Form
	FilePicker string // the label of an input that one of Page.Scripts reads
	Links      []Link
}

// An Entry is one item of a report, such as a finding. It fits a window of any width.
type Entry struct {
	Tone  Tone
	Title string
	Facts []Link // beside the title; one with no URL is plain text
	Lines []string
	Links []Link // a line each, after Lines; likewise
}

// Folded returns the entries that are shown at first, and the rest.
func (b Block) Folded() [2][]Entry {
	n := min(cmp.Or(b.Unfolded, len(b.Entries)), len(b.Entries))
	return [2][]Entry{b.Entries[:n], b.Entries[n:]}
}

// A Link leads to another page of the same site or, as "#ID", to a step or a block.
type Link struct {
	Text, URL string
	Number    string // before the text, in a menu
	Key       string // a letter that follows it, among a step's actions
	Current   bool
}

// A Term is a word that needs explaining.
type Term struct {
	Name, Meaning string
	Pattern       string // finds it in text; a regular expression that both Go and JavaScript read
}

// A Form holds the settings of a page that can be made again with others.
type Form struct {
	Controls []Control
	Kept     []Choice // query parameters that survive a change of a control
	Changes  []Link   // what the reader has changed; following one undoes it
	Confirm  string   // if set, the text of a button, and a choice waits until that is pressed
}

// A Control is a list to choose from. Choosing reloads the page with Name in its query.
type Control struct {
	Name, Label string
	Choices     []Choice
	Value       string
}

// A Choice is one value of a control, or a query parameter and its value.
type Choice struct{ Text, Value string }

// Detail is what lies behind a step.
type Detail struct {
	Actions []Link // make the page again, and keep the step chosen
	Related []Link // to other steps
	Code    string // preformatted
	State   []StateRow
	Columns []string         // the three headings of State, if it is not the state at each end
	Headers []anatomy.Header // outermost first
}

// A StateRow is one variable, at each end.
type StateRow struct {
	Name    string
	Values  [2]string // by Side
	Changed [2]bool   // since the step before
}
