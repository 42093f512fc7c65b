package rxe_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
)

// go doc shows only the comment of an alias, so that must link to the type, and give each of its fields.
func TestCommentOfAnAliasLeadsToEveryField(t *testing.T) {
	comments := map[string]string{}
	for _, decl := range rxetest.Must(parser.ParseFile(token.NewFileSet(), "names.go", nil, parser.ParseComments)).Decls {
		if decl := decl.(*ast.GenDecl); decl.Tok == token.TYPE {
			alias := decl.Specs[0].(*ast.TypeSpec)
			target := alias.Type.(*ast.SelectorExpr)
			comments[alias.Name.Name] = decl.Doc.Text()
			require.Contains(t, decl.Doc.Text(), "["+target.X.(*ast.Ident).Name+"."+target.Sel.Name+"]")
		}
	}
	for _, value := range []any{rxe.Attr{}, rxe.Path{}, rxe.Capacity{}, rxe.SGE{}, rxe.Completion{}} {
		of := reflect.TypeOf(value)
		for field := range of.Fields() {
			require.Regexp(t, `(?m)^\t`+field.Name+` +(\w+\.)?`+field.Type.Name()+`\b`, comments[of.Name()])
		}
	}
}
