using System;
using System.Collections;
using System.Collections.Generic;
using System.Globalization;
using System.Text;
using System.Text.RegularExpressions;

[assembly: System.Runtime.CompilerServices.InternalsVisibleTo("Tidings.Tests")]

namespace Tidings
{
    /// <summary>
    /// A JSON value in the proto3 mapping. What is missing or of another type reads as null or empty.
    /// Numbers are kept as text, so that they lose no digit.
    /// </summary>
    sealed class Json : IEnumerable<KeyValuePair<string, object>>
    {
        readonly object value;

        public Json() : this(new Dictionary<string, object>())
        {
        }

        public Json(object value)
        {
            this.value = value;
        }

        public string Text => value as string;
        public long? Number => ParseNumber(Text);
        public bool IsTrue => true.Equals(value);

        public Json this[string name] => new Json((value as Dictionary<string, object>)?.Find(name));

        public static long? ParseNumber(string text) =>
            long.TryParse(text, NumberStyles.AllowLeadingSign, CultureInfo.InvariantCulture, out long number) ? number : (long?)null;

        /// <summary>A name that this release does not know gives the first value.</summary>
        public static T ParseEnum<T>(string name) where T : struct =>
            Enum.TryParse(name?.Replace("_", ""), true, out T parsed) ? parsed : default(T);

        public T As<T>() where T : struct => ParseEnum<T>(Text);

        public List<T> Map<T>(Func<Json, T> read) =>
            (value as List<object>)?.ConvertAll(item => read(new Json(item))) ?? new List<T>();

        /// <summary>A null is left out, since the server refuses one in a long frame.</summary>
        public void Add(string name, object field)
        {
            if (field != null) ((Dictionary<string, object>)value)[name] = field;
        }

        public IEnumerator<KeyValuePair<string, object>> GetEnumerator() =>
            (value as Dictionary<string, object> ?? new Dictionary<string, object>()).GetEnumerator();

        IEnumerator IEnumerable.GetEnumerator() => GetEnumerator();

        public override string ToString() => Append(new StringBuilder(), value).ToString();

        static StringBuilder Append(StringBuilder text, object item)
        {
            if (item is string) return AppendQuoted(text, (string)item);
            if (item is Json) return Append(text, ((Json)item).value);
            if (item is IDictionary) return AppendFields(text, (IDictionary)item);
            if (item == null) return text.Append("null");
            if (item is bool) return text.Append((bool)item ? "true" : "false");
            if (item is int) return text.Append(((int)item).ToString(CultureInfo.InvariantCulture));
            if (item is long) return AppendQuoted(text, ((long)item).ToString(CultureInfo.InvariantCulture));
            if (item is Enum) return AppendQuoted(text, Regex.Replace(item.ToString(), "(?<=.)[A-Z]", "_$0").ToUpperInvariant());
            if (item is TimeSpan) return AppendQuoted(text, (((TimeSpan)item).Ticks / (decimal)TimeSpan.TicksPerSecond).ToString(CultureInfo.InvariantCulture) + "s");
            return AppendItems(text, (IEnumerable)item);
        }

        static StringBuilder AppendItems(StringBuilder text, IEnumerable items)
        {
            int start = text.Append('[').Length;
            foreach (object item in items)
            {
                if (text.Length > start) text.Append(',');
                Append(text, item);
            }
            return text.Append(']');
        }

        static StringBuilder AppendFields(StringBuilder text, IDictionary fields)
        {
            int start = text.Append('{').Length;
            for (IDictionaryEnumerator field = fields.GetEnumerator(); field.MoveNext();)
            {
                if (text.Length > start) text.Append(',');
                Append(AppendQuoted(text, (string)field.Key).Append(':'), field.Value);
            }
            return text.Append('}');
        }

        static StringBuilder AppendQuoted(StringBuilder text, string raw)
        {
            text.Append('"');
            foreach (char unit in raw)
            {
                if (unit == '"' || unit == '\\') text.Append('\\').Append(unit);
                else if (unit < ' ') text.Append("\\u").Append(((int)unit).ToString("x4", CultureInfo.InvariantCulture));
                else text.Append(unit);
            }
            return text.Append('"');
        }
    }
}
