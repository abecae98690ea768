package config

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A decoder fills Config from YAML's syntax tree. Working on the tree gives each
// key its line, and lets ${NAME} be expanded after parsing, so that a value from
// the environment cannot add keys.
type decoder struct {
	*source
	file, dir string
	anchors   map[string]ast.Node
}

func decode(src *source, file, dir string, raw []byte, cfg *Config) {
	raw, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil || !utf8.Valid(raw) {
		src.fail("", "the file is not UTF-8\nhint: save it again in that encoding")
		return
	}
	d := &decoder{source: src, file: file, dir: dir, anchors: map[string]ast.Node{}}
	parsed, err := parser.ParseBytes([]byte(strings.ReplaceAll(string(raw), "\r\n", "\n")), 0)
	if err != nil {
		// The library's own text shows the lines around, which may hold secrets.
		place, message := file, "not YAML"
		if e, ok := errors.AsType[yaml.Error](err); ok && e.GetToken() != nil {
			place, message = fmt.Sprintf("%s:%d", file, e.GetToken().Position.Line), e.GetMessage()
		}
		d.failAt(place, "%s\nhint: indent with spaces, write each key once, and quote \"*\" and \"${NAME}\" inside [ ] and { }", message)
		return
	}
	docs := slices.DeleteFunc(parsed.Docs, func(doc *ast.DocumentNode) bool {
		return doc.Body == nil || doc.Body.Type() == ast.DirectiveType
	})
	if len(docs) > 1 {
		d.failAt(d.place(docs[1].Body), "a second YAML document starts here\nhint: remove the --- above it")
	} else if len(docs) == 1 {
		d.value("", "", docs[0].Body, reflect.ValueOf(cfg).Elem())
	}
}

func (d *decoder) place(n ast.Node) string {
	return fmt.Sprintf("%s:%d", d.file, n.GetToken().Position.Line)
}

// resolve follows anchors and aliases.
func (d *decoder) resolve(n ast.Node) ast.Node {
	switch n := n.(type) {
	case *ast.AnchorNode:
		d.anchors[n.Name.GetToken().Value] = n.Value
		return n.Value
	case *ast.AliasNode:
		if target, ok := d.anchors[n.Value.GetToken().Value]; ok {
			return target
		}
		d.failAt(d.place(n), "an alias has no anchor above it\nhint: quote a value that starts with *")
	}
	return n
}

func (d *decoder) value(key string, tag reflect.StructTag, n ast.Node, v reflect.Value) {
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	n = d.resolve(n)
	switch {
	case d.err != nil:
	case n.Type() == ast.NullType && v.Kind() != reflect.String:
		// As if the key were not there: `side_effects:` has not said false.
		if key != "" && v.Kind() != reflect.Struct {
			delete(d.places, key)
		}
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, e := range d.entries(key, n, 0) {
			item := reflect.New(v.Type().Elem()).Elem()
			d.entry(key, "", e, item)
			v.SetMapIndex(reflect.ValueOf(name(e)), item)
		}
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[netip.Prefix]():
		d.fields(key, n, v)
	case v.Kind() == reflect.Slice:
		d.list(key, tag, n, v)
	default:
		if err := d.scalar(tag, n, v); err != nil {
			d.fail(key, "%s: %v", key, err)
		}
	}
}

func name(e *ast.MappingValueNode) string { return e.Key.GetToken().Value }

// entries returns a mapping's own entries and those that `<<` merges into it.
func (d *decoder) entries(key string, n ast.Node, merges int) []*ast.MappingValueNode {
	mapping, ok := n.(*ast.MappingNode)
	if !ok || merges > 10 {
		d.fail(key, "%s must be made of `key: value` lines", strings.TrimSpace(key+" section"))
		return nil
	}
	var all []*ast.MappingValueNode
	for _, e := range mapping.Values {
		if !e.Key.IsMergeKey() {
			all = append(all, e)
			continue
		}
		for _, merged := range d.entries(key, d.resolve(e.Value), merges+1) {
			if !slices.ContainsFunc(mapping.Values, func(own *ast.MappingValueNode) bool { return name(own) == name(merged) }) {
				all = append(all, merged)
			}
		}
	}
	return all
}

func (d *decoder) entry(parent string, tag reflect.StructTag, e *ast.MappingValueNode, v reflect.Value) {
	key := strings.TrimPrefix(parent+"."+name(e), ".")
	if d.has(key) {
		d.failAt(d.place(e.Key), "%s is set twice", key)
	}
	d.places[key] = d.place(e.Key)
	d.value(key, tag, e.Value, v)
}

func (d *decoder) fields(key string, n ast.Node, v reflect.Value) {
	var known []string
	byKey := map[string]reflect.StructField{}
	for f := range v.Type().Fields() {
		if k := f.Tag.Get("yaml"); k != "" {
			known, byKey[k] = append(known, k), f
		}
	}
	for _, e := range d.entries(key, n, 0) {
		f, ok := byKey[name(e)]
		if !ok {
			// A typo must not quietly switch a protection off.
			d.failAt(d.place(e.Key), "unknown key %q\nhint: did you mean %q?", name(e), nearest(name(e), known))
			return
		}
		d.entry(key, f.Tag, e, v.FieldByIndex(f.Index))
	}
}

func (d *decoder) list(key string, tag reflect.StructTag, n ast.Node, v reflect.Value) {
	items := []ast.Node{n} // one value stands for a list of one
	if sequence, ok := n.(*ast.SequenceNode); ok {
		items = sequence.Values
	} else if tag.Get("as") == "metadata" {
		var keep bool
		if err := d.scalar("", n, reflect.ValueOf(&keep).Elem()); err != nil {
			d.fail(key, "%s: write true, false or a [list] of keys", key)
		} else if keep {
			v.Set(reflect.ValueOf([]string{"adk_type", "adk_is_long_running"}))
		}
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		itemKey := key + "." + strconv.Itoa(i)
		d.places[itemKey] = d.place(item)
		d.value(itemKey, "", item, v.Index(i))
	}
}

// text returns a scalar as it was written, so that a key of digits keeps its zeros.
func (d *decoder) text(n ast.Node) (string, error) {
	switch n := n.(type) {
	case *ast.NullNode:
		return "", nil
	case *ast.LiteralNode:
		return n.Value.Value, nil
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		return n.GetToken().Value, nil
	}
	return "", errors.New("write one plain value here, in quotes if it has [ ] { } or !")
}

func (d *decoder) scalar(tag reflect.StructTag, n ast.Node, v reflect.Value) error {
	s, err := d.text(n)
	if err == nil {
		s, err = expand(s)
	}
	if err != nil {
		return err
	}
	// A secret that came from a file usually ends in a line break.
	if s = strings.TrimSpace(s); s == "" {
		return errors.New("the value is empty\nhint: give one, or remove the key")
	}
	switch p := v.Addr().Interface().(type) {
	case *bool:
		*p, err = parseBool(s)
	case *int:
		*p, err = parseCount(s)
	case *int64:
		*p, err = parseSize(s)
	case *float64:
		*p, err = parseRate(s)
	case *time.Duration:
		*p, err = parseDuration(s)
	case *netip.Prefix:
		*p, err = parsePrefix(s)
	case *string:
		if *p = s; tag.Get("as") == "path" {
			return d.path(p, tag.Get("yaml") != "data")
		}
		return oneOf(s, tag.Get("oneof"))
	}
	return err
}

func (d *decoder) path(p *string, mustExist bool) error {
	if !filepath.IsAbs(*p) {
		*p = filepath.Join(d.dir, *p)
	}
	*p = filepath.Clean(*p)
	if strings.Contains(*p, "-----BEGIN") {
		return errors.New("name the PEM file; this is its content")
	}
	if _, err := os.Stat(*p); mustExist && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s does not exist\nhint: a relative path starts at the configuration file", *p)
	}
	return nil
}
