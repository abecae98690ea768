package sanitize

import (
	"net/netip"
	"strings"
	"testing"
)

// These URLs are only parsed: nothing resolves or dials them.
func TestCheckURL(t *testing.T) {
	for want, urls := range map[Findings]string{
		ForbiddenURL: `file:///etc/passwd FILE://host/share file:etc /etc/passwd C:\x c://x \\host\share jar:file:/x javascript:alert(1)
			javascript://x.example/%0aalert(1) http://localhost/ http://LOCALHOST.:80 http://a.localhost/ http://127.0.0.1 http://127.1/
			http://2130706433/ http://0x7f.0.0.1/ http://0177.0.0.1/ http://0/ http://0.0.0.0/ http://[::1]/ http://[::]/
			http://[::ffff:127.0.0.1]/ http://[64:ff9b::7f00:1]/ http://[2002:7f00:1::]/ http://[fe80::1%25eth0]/ http://169.254.1.1/
			http://metadata.google.internal/ http://example.com@127.0.0.1/ http://127.0.0.1\@example.com/ http://%31%32%37.0.0.1/
			http://①②⑦。0。0。1/ http:127.0.0.1 http:/127.0.0.1 http:///127.0.0.1 gopher://127.0.0.1:6379/_x`,
		PrivateURL: `http://10.0.0.1/ https://192.168.1.1:8443/a http://172.16.0.1 http://100.64.0.1/ http://[fd00::1]/ http://0xa000001/
			http://minio:9000/a https://files.corp.internal/ http://nas.local/`,
		0: `https://example.com/100%.pdf HTTPS://Example.com?x=http://127.0.0.1 https://bücher.example/ http://203.0.113.7/
			http://[2001:db8::1]/ gs://bucket/a.pdf s3://my_bucket/a data:image/png;base64,AAAA https://1.example/`,
	} {
		for _, url := range strings.Fields(urls) {
			if got := CheckURL(url); got != want {
				t.Errorf("CheckURL(%q) = %v, want %v", url, got.Names(), want.Names())
			}
		}
	}
	for _, url := range []string{" file:///x", "fi\tle:///x", "http://127.0.0\n.1/"} {
		if CheckURL(url) != ForbiddenURL {
			t.Errorf("%q passed", url)
		}
	}
}

func TestPublic(t *testing.T) {
	for want, addrs := range map[bool]string{
		true:  "203.0.113.7 2001:db8::1 ::ffff:203.0.113.7 64:ff9b::cb00:7107",
		false: "127.0.0.1 ::1 0.0.0.0 0.1.2.3 :: 10.1.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 fd00::1 fe80::1%eth0 fec0::1%x ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1",
	} {
		for _, addr := range strings.Fields(addrs) {
			if Public(netip.MustParseAddr(addr)) != want {
				t.Errorf("Public(%s) is not %v", addr, want)
			}
		}
	}
	if Public(netip.Addr{}) {
		t.Error("no address is public")
	}
}

func TestActive(t *testing.T) {
	const page, picture = "\ufeff\n<!DOCTYPE html><script>", `<?xml version="1.0"?><svg onload="x">`
	for _, c := range []struct {
		name, mediaType, head, listed string
		want                          bool
	}{
		{"", "Text/HTML; charset=utf-8", "", "", true},
		{"", "text/plain,text/html", "", "", true},
		{"", "image/svg+xml", "", "text/html", true},
		{"", "application/xml", "", "", true},
		{"a.HTML.", "application/pdf", "", "", true},
		{"a.png", "image/png", page, "", true},
		{"", "", picture, "text/html", true},
		{"a.html", "application/xml", "<a/>", "", true},
		{"a.xml", "", `<img src="x" onerror="x"/>`, "", true},
		{"a.xml", "text/xml; charset=ISO-2022-JP", "<a/>", "", true},
		{"a.xml", "text/xml", `<?xml version="1.0" encoding="Shift_JIS"?><a/>`, "", true},
		{"a.xml", "text/xml", "<a><b/>", "", true}, // the rest may come in the next chunk
		{"a.xml", "text/xml", strings.Repeat("<a>", 2000) + strings.Repeat("</a>", 2000), "", true},
		{"invoice.xml", `text/xml; charset="utf-8"`, "<invoice/>", "", false},
		{"invoice.xml", "application/octet-stream", "<invoice/>", "", false},
		{"", "", `<?xml version="1.0"?><invoice/>`, "", false},
		{"", "application/rss+xml", "<rss><title>&lt;script&gt;</title></rss>", "", false},
		{"a.html", "text/html", page, "text/html", false},
		{"", "", picture, "image/svg+xml", false},
		{"README.md", "text/markdown", "<p>", "", false},
		{"a.bin", "application/octet-stream", "<\x00\x01", "", false},
		{"a.docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document", "PK", "", false},
	} {
		f := File{c.name, c.mediaType, []byte(c.head)}
		if f.Active([]string{c.listed}) != c.want {
			t.Errorf("%+v: Active is not %v", c, c.want)
		}
		if f.Inert().Active(nil) {
			t.Errorf("%+v is active when it is inert", c)
		}
	}
	for url, want := range map[string]bool{
		"DATA:text/ht\tml,<b>": true, "data:;base64,PHN2Zz4=": true, "data:image/png;base64,iVBORw0KGgo=": false,
		"data:text/xml;base64,PGEvPg==": false, "data:text/xml,%3Ca%3E100%</a>": false, "data:,%3Chtml%3E": true,
		`data:text/xml,<a xmlns="%68ttp://www.w3.org/1999/xhtml"/>`: true, "data:text/xml,<a xmlns='http://www.w3.org/1999/xh\ntml'/>": true,
	} {
		if f, ok := DataURL(url); !ok || f.Active(nil) != want {
			t.Errorf("%q: Active is not %v", url, want)
		}
	}
}
