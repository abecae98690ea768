package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// A decoder fills Config from YAML's syntax tree. Working on the tree gives each
// key its line, and lets ${NAME} be expanded after parsing, so that a value from
// the environment cannot add keys.
type decoder struct {
	*source
	file   string
	bursts map[*float64]*int // where each rate keeps its N
}

// syntaxError finds the line and the message. It leaves out the name of an unknown
// anchor, which may be a secret that starts with *.
var syntaxError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*?)(?: '.*' referenced)?$`)

func decode(src *source, file string, text []byte, cfg *Config) {
	l := &cfg.Limits
	d := &decoder{source: src, file: file, bursts: map[*float64]*int{&l.Rate: &l.Burst, &l.RefusalRate: &l.RefusalBurst, &l.Unconfirmed: &l.UnconfirmedBurst}}
	var first, second yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(text))
	err := documents.Decode(&first)
	if err == nil {
		d.value("", "", first.Content[0], reflect.ValueOf(cfg).Elem())
		err = documents.Decode(&second)
	}
	switch {
	case errors.Is(err, io.EOF):
	case err != nil:
		m := syntaxError.FindStringSubmatch(err.Error())
		d.failAt(strings.TrimSuffix(file+":"+m[1], ":"), "%s\nhint: save the file as UTF-8, indent with spaces, quote \"*\", and quote \"${NAME}\" inside [ ] and { }", m[2])
	case second.Content[0].Tag != nullTag:
		d.failAt(d.place(&second), "a second YAML document starts here\nhint: remove the ---")
	}
}

const nullTag, mergeTag = "!!null", "!!merge"

func (d *decoder) place(n *yaml.Node) string { return fmt.Sprintf("%s:%d", d.file, n.Line) }

// resolve follows an alias.
func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (d *decoder) value(key string, tag reflect.StructTag, n *yaml.Node, v reflect.Value) {
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	n = resolve(n)
	switch {
	case d.err != nil:
	case n.Tag == nullTag && v.Kind() != reflect.String:
		// As if the key were not there: `side_effects:` has not said false.
		if key != "" && v.Kind() != reflect.Struct {
			delete(d.places, key)
		}
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, e := range d.entries(key, n, 0) {
			item := reflect.New(v.Type().Elem()).Elem()
			d.entry(key, "", e, item)
			v.SetMapIndex(reflect.ValueOf(e.key.Value), item)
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

type pair struct{ key, value *yaml.Node }

// entries returns a mapping's own entries, and then those that `<<` adds.
func (d *decoder) entries(key string, n *yaml.Node, merges int) []pair {
	if n.Kind != yaml.MappingNode || merges > 10 || d.err != nil {
		d.fail(key, "%s must be made of `key: value` lines", cmp.Or(key, "the file"))
		return nil
	}
	var own, merged []pair
	for p := range slices.Chunk(n.Content, 2) {
		if p[0].Tag == mergeTag {
			merged = append(merged, d.entries(key, resolve(p[1]), merges+1)...)
		} else {
			own = append(own, pair{resolve(p[0]), p[1]})
		}
	}
	return append(own, slices.DeleteFunc(merged, func(m pair) bool {
		return slices.ContainsFunc(own, func(o pair) bool { return o.key.Value == m.key.Value })
	})...)
}

func (d *decoder) entry(parent string, tag reflect.StructTag, e pair, v reflect.Value) {
	key := strings.TrimPrefix(parent+"."+e.key.Value, ".")
	if d.has(key) {
		d.failAt(d.place(e.key), "%s is set twice", key)
	}
	d.places[key] = d.place(e.key)
	d.value(key, tag, e.value, v)
}

func (d *decoder) fields(key string, n *yaml.Node, v reflect.Value) {
	var known []string
	byKey := map[string]reflect.StructField{}
	for f := range v.Type().Fields() {
		if k := f.Tag.Get("yaml"); k != "" {
			known, byKey[k] = append(known, k), f
		}
	}
	if n.Kind == yaml.ScalarNode && slices.Contains(known, "url") {
		d.fail(key, "%s must be made of `key: value` lines\nhint: write {url: \"https://...\"} in place of the bare URL", key)
	}
	for _, e := range d.entries(key, n, 0) {
		f, ok := byKey[e.key.Value]
		if !ok {
			// A typo must not quietly switch a protection off.
			d.failAt(d.place(e.key), "unknown key %q\nhint: did you mean %q?", e.key.Value, Nearest(e.key.Value, known))
			return
		}
		d.entry(key, f.Tag, e, v.FieldByIndex(f.Index))
	}
}

func (d *decoder) list(key string, tag reflect.StructTag, n *yaml.Node, v reflect.Value) {
	items := []*yaml.Node{n} // one value stands for a list of one
	if n.Kind == yaml.SequenceNode {
		items = n.Content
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

// scalar reads a value as it was written, so that a key of digits keeps its zeros.
func (d *decoder) scalar(tag reflect.StructTag, n *yaml.Node, v reflect.Value) error {
	if n.Kind != yaml.ScalarNode || n.Style&yaml.TaggedStyle != 0 {
		return errors.New("write one plain value here, and quote one that starts with a bracket, a brace or an exclamation mark")
	}
	s, err := expand(n.Value)
	if err != nil {
		return err
	}
	// A secret that came from a file usually ends in a line break.
	if s = strings.TrimSpace(s); s == "" || n.Tag == nullTag {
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
		*p, *d.bursts[p], err = parseRate(s)
	case *time.Duration:
		*p, err = ParseDuration(s)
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
