package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/bundle"
	"github.com/open-policy-agent/opa/v1/bundle/v1pb"
	"github.com/open-policy-agent/opa/v1/util"
	"google.golang.org/protobuf/proto"
)

// manifestNames are the files in which a bundle says which version of Rego it
// is written in.
var manifestNames = []string{bundle.ManifestExt, bundle.ManifestProtoExt}

// parseModule parses a Rego file in the version that its bundle's manifest
// names. The same text can mean less in another version: for a token with no
// amr, `not "mfa" in input.subject.claims.amr` is true in version 2 and
// undefined in version 1, so a rule that denies in one allows in the other.
func parseModule(files fs.FS, name string) (*ast.Module, error) {
	version, err := regoVersion(files, name)
	if err != nil {
		return nil, err
	}
	text, err := fs.ReadFile(files, name)
	if err != nil {
		return nil, err
	}
	return ast.ParseModuleWithOpts(name, string(text), ast.ParserOptions{RegoVersion: version})
}

// regoVersion asks the nearest manifest at or above the file's folder. With no
// manifest it returns ast.RegoUndefined, which stands for OPA's default.
func regoVersion(files fs.FS, name string) (ast.RegoVersion, error) {
	for dir := name; dir != "."; {
		dir = path.Dir(dir)
		for _, manifestName := range manifestNames {
			file := path.Join(dir, manifestName)
			version, err := versionInManifest(files, file, strings.TrimPrefix(name, dir+"/"))
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err != nil {
				return ast.RegoUndefined, fmt.Errorf("%s: %w", file, err)
			}
			return version, nil
		}
	}
	return ast.RegoUndefined, nil
}

// versionInManifest takes the module's path from the manifest's folder.
func versionInManifest(files fs.FS, file, module string) (ast.RegoVersion, error) {
	manifest, err := readManifest(files, file)
	if err != nil {
		return ast.RegoUndefined, err
	}
	// `opa build` starts each path with a slash, and people often leave it out.
	rooted := map[string]int{}
	for pattern, version := range manifest.FileRegoVersions {
		if !strings.HasPrefix(pattern, "/") && !strings.HasPrefix(pattern, "*") {
			pattern = "/" + pattern
		}
		rooted[pattern] = version
	}
	manifest.FileRegoVersions = rooted
	return manifest.RegoVersionForFile("/" + module)
}

func readManifest(files fs.FS, file string) (*bundle.Manifest, error) {
	raw, err := fs.ReadFile(files, file)
	if err != nil {
		return nil, err
	}
	if path.Base(file) == bundle.ManifestExt {
		manifest := new(bundle.Manifest)
		return manifest, util.UnmarshalJSON(raw, manifest)
	}
	message := new(v1pb.Manifest)
	if err := proto.Unmarshal(raw, message); err != nil {
		return nil, err
	}
	return bundle.ManifestFromProto(message)
}
