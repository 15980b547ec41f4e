using System;
using System.Collections.Generic;
using System.Globalization;
using System.Text;

namespace Tidings
{
    /// <summary>Throws FormatException, which never quotes the text: that may hold a token.</summary>
    sealed class JsonReader
    {
        // Past it the text is refused, before it can overflow the stack.
        const int MaxDepth = 32;

        static readonly HashSet<char> NumberCharacters = new HashSet<char>("0123456789+-.eE");

        readonly string text;
        readonly StringBuilder buffer = new StringBuilder();
        int at;

        JsonReader(string text)
        {
            this.text = text;
        }

        public static Json Parse(string text)
        {
            var reader = new JsonReader(text);
            object value = reader.ReadValue(0);
            reader.SkipSpace();
            reader.Require(reader.at == text.Length);
            return new Json(value);
        }

        object ReadValue(int depth)
        {
            Require(depth < MaxDepth);
            if (Take("\"")) return ReadRestOfString();
            if (Take("{")) return ReadRestOfObject(depth + 1);
            if (Take("[")) return ReadRestOfArray(depth + 1);
            if (Take("true")) return true;
            if (Take("false")) return false;
            if (Take("null")) return null;
            int start = at;
            while (at < text.Length && NumberCharacters.Contains(text[at])) at++;
            Require(at > start);
            return text.Substring(start, at - start);
        }

        Dictionary<string, object> ReadRestOfObject(int depth)
        {
            var fields = new Dictionary<string, object>();
            while (!Take("}"))
            {
                Require((fields.Count == 0 || Take(",")) && Take("\""));
                string name = ReadRestOfString();
                Require(Take(":"));
                fields[name] = ReadValue(depth);
            }
            return fields;
        }

        List<object> ReadRestOfArray(int depth)
        {
            var items = new List<object>();
            while (!Take("]"))
            {
                Require(items.Count == 0 || Take(","));
                items.Add(ReadValue(depth));
            }
            return items;
        }

        string ReadRestOfString()
        {
            buffer.Clear();
            for (char unit = Next(); unit != '"'; unit = Next()) buffer.Append(unit == '\\' ? ReadEscape() : unit);
            return buffer.ToString();
        }

        char ReadEscape()
        {
            char letter = Next();
            if (letter == 'u')
            {
                string digits = new string(new[] { Next(), Next(), Next(), Next() });
                Require(ushort.TryParse(digits, NumberStyles.AllowHexSpecifier, CultureInfo.InvariantCulture, out ushort unit));
                return (char)unit;
            }
            int index = "\"\\/bfnrt".IndexOf(letter);
            Require(index >= 0);
            return "\"\\/\b\f\n\r\t"[index];
        }

        char Next()
        {
            Require(at < text.Length);
            return text[at++];
        }

        bool Take(string token)
        {
            SkipSpace();
            if (string.CompareOrdinal(text, at, token, 0, token.Length) != 0) return false;
            at += token.Length;
            return true;
        }

        void SkipSpace()
        {
            while (at < text.Length && char.IsWhiteSpace(text[at])) at++;
        }

        void Require(bool holds)
        {
            if (!holds) throw new FormatException("the server's JSON is malformed at character " + at);
        }
    }
}
