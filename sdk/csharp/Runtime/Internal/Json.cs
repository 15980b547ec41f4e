using System;
using System.Collections;
using System.Collections.Generic;
using System.Globalization;
using System.Linq;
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

        public override string ToString() => Format(value);

        static string Format(object item)
        {
            if (item == null) return "null";
            if (item is Json) return item.ToString();
            if (item is bool) return (bool)item ? "true" : "false";
            if (item is int) return ((int)item).ToString(CultureInfo.InvariantCulture);
            if (item is long) return Quote(((long)item).ToString(CultureInfo.InvariantCulture));
            if (item is string) return Quote((string)item);
            if (item is Enum) return Quote(Regex.Replace(item.ToString(), "(?<=.)[A-Z]", "_$0").ToUpperInvariant());
            if (item is TimeSpan) return Quote((((TimeSpan)item).Ticks / (decimal)TimeSpan.TicksPerSecond).ToString(CultureInfo.InvariantCulture) + "s");
            var fields = item as IDictionary;
            if (fields == null) return "[" + string.Join(",", ((IEnumerable)item).Cast<object>().Select(Format)) + "]";
            return "{" + string.Join(",", fields.Keys.Cast<string>().Select(name => Quote(name) + ":" + Format(fields[name]))) + "}";
        }

        static string Quote(string text)
        {
            var quoted = new StringBuilder("\"", text.Length + 2);
            foreach (char unit in text)
            {
                if (unit == '"' || unit == '\\') quoted.Append('\\').Append(unit);
                else if (unit < ' ') quoted.Append("\\u").Append(((int)unit).ToString("x4", CultureInfo.InvariantCulture));
                else quoted.Append(unit);
            }
            return quoted.Append('"').ToString();
        }
    }
}
